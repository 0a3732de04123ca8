"""What is a loop, and what only repeats itself."""

import inspect
import json
import textwrap

import pytest

from sidecar.reply.runaways.loops import WINDOW, repeated_unit, without_loop

START = "Let me work this out step by step. "
PARAGRAPH = " ".join(f"The {word} case does not fit, so I should go back and look at it again." for word in "abcdefghi")
LOOPS = {
    "a word": "Wait, ",
    "a sentence": "Wait, let me check that again. ",
    "sentences with figures": "So x = 3. But that gives 7, which is wrong.\n\nHmm, let me try once more.\n\n",
    "a paragraph": PARAGRAPH + "\n\n",
    "Chinese": "等等，让我再检查一下这个答案。",
    "one character": "!",
    "line breaks": "\n",
    "a line of code": "    total += values[i]\n",
}
NOT_LOOPS = {
    "a sentence a hundred times": "I will not talk in class, nor will I pass any notes. " * 100,
    "a paragraph twenty times": (PARAGRAPH + "\n\n") * 20,
    "a table": "".join(f"| item {row} | yes | no | not known |\n" for row in range(500)),
    "a table of equal rows": "| none | none | none | none |\n" * 200,
    "a numbered list": "".join(f"{row}. Check that the value is right.\n" for row in range(500)),
    "a list of equal entries": "- nothing to report\n" * 200,
    "repeated code": "for attempt in range(3):\n    result = fetch(url)\n    print(result)\n" * 60,
    "repeated words in a code block": "```sh\n" + "echo hello world\n" * 200,
    "a matrix": "[0, 0, 0, 0, 0, 0, 0, 0],\n" * 200,
    "a recurring decimal": "0." + "142857" * 500,
    "JSON records": json.dumps([{"name": "unknown", "seen": False}] * 150, indent=2),
    "a refrain": "".join(f"Verse {verse} tells its own tale.\n{PARAGRAPH}\n" for verse in range(30)),
    "source code": inspect.getsource(textwrap) + inspect.getsource(json.decoder),
}


def first_seen_at(text):
    return next((end for end in range(0, len(text), 97) if repeated_unit(text[:end][-WINDOW:])), None)


@pytest.mark.parametrize("unit", LOOPS.values(), ids=LOOPS)
def test_a_loop_is_seen_and_cut_back_to_one_round(unit):
    text = START + unit * (20_000 // len(unit))
    assert first_seen_at(text) is not None
    assert without_loop(text) == START + unit


@pytest.mark.parametrize("name", ["a word", "a sentence", "Chinese"])
def test_a_loop_of_prose_is_seen_early(name):
    assert first_seen_at(START + LOOPS[name] * 1000) < 4300


@pytest.mark.parametrize("text", NOT_LOOPS.values(), ids=NOT_LOOPS)
def test_what_only_repeats_is_left_alone(text):
    assert first_seen_at(START + text) is None
