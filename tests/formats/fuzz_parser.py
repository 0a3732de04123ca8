"""Fuzzes the parser with atheris, which the tests do not need:

pip install atheris
python -m tests.formats.fuzz_parser -max_total_time=240 -max_len=32 -len_control=0
"""

import sys

import atheris

with atheris.instrument_imports(include=["sidecar.formats"]):
    from sidecar.formats import Start
    from tests.formats.invariants import check, fragments
    from tests.formats.wire import WRITERS

FRAGMENTS = [(name, fragments(name)) for name in WRITERS]


def one_input(data):
    """Three bytes choose the set-up. Each later byte is a fragment, a character, or an edit of the text so far."""
    if len(data) < 3:
        return
    name, known = FRAGMENTS[data[0] % len(FRAGMENTS)]
    start, cut, size = list(Start)[data[1] % 3], data[1] > 127, data[2] % 16 + 1
    text = ""
    for byte in data[3:]:
        if byte < 128:
            text += known[byte % len(known)]
        elif byte < 224:
            text += chr(byte - 96)
        else:
            text = text[: 223 - byte]
    check(name, [text[at : at + size] for at in range(0, len(text), size)], start, cut)


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
