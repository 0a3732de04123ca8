"""What holds for any text at all. The property tests and the fuzzer both check it."""

import json
import re

from sidecar.formats import Parser, Start, Tool
from sidecar.formats.parser.events import merged
from tests.formats.support import WEATHER, parse, syntax_of
from tests.formats.wire import WRITERS, schema_for

SENTINEL = "§"  # in no marker, so it is text wherever it stands
_NESTED = {"city": f"Os{SENTINEL}lo", "days": [1, 2.5], "at": {"exact": True, "zone": None}}
TOOLS = (WEATHER, Tool("plan", schema_for(_NESTED)))
_WITH_SLACK = ("kimi_k2", "kimi_k3", "mistral", "hermes", "qwen3_coder", "llama3_json", "harmony")
_ODDS = (*"\"'\\{}[](),:;=<>| \n0-", SENTINEL, "\n\n", "\ud83d", "\\u", "\\ud83d", "null", "1e999", "words here")


def fragments(name):
    """Whole calls, markers and the pieces of both, to build texts from."""
    syntax = syntax_of(name)
    calls = [WRITERS[name](calls) for calls in ([("plan", _NESTED)], [("get_weather", {"city": "x"}), ("plan", {})])]
    tokens = [token for call in calls for token in re.split(r"(?<=[>\]])|(?=[<\[{])", call) if token]
    halves = [half for call in calls for half in (call[: len(call) // 2], call[len(call) // 2 :])]
    return list(dict.fromkeys((*calls, *halves, *syntax.markers, *tokens, *_ODDS)))


def check(name, pieces, start: Start, cut: bool):
    text = "".join(pieces)
    whole = parse(name, text, start, TOOLS, cut)
    assert parse(name, pieces, start, TOOLS, cut) == whole
    assert all(isinstance(json.loads(arguments, parse_int=str), dict) for _, arguments in whole.written)
    assert cut or not whole.cut_off

    streamed = parse(name, pieces, start, TOOLS, cut, incremental=True)
    if not (whole.cut_off or whole.malformed or streamed.malformed or cut):
        assert (streamed.content, streamed.written) == (whole.content, whole.written)

    # A call's id, content type and unknown keys are markup, so a sentinel can vanish into a call that has them.
    has_slack = whole.written and name in _WITH_SLACK
    if not whole.cut_off and not has_slack and "string=" not in text:
        output = whole.reasoning + whole.content + "".join(name + arguments for name, arguments in whole.written)
        assert output.count(SENTINEL) == text.count(SENTINEL)
    _check_plain_text(name, pieces, start)


def _check_plain_text(name, pieces, start):
    """Skipping `feed` where `plain_text_kind` allows it gives what the state machine itself gives."""
    syntax = syntax_of(name)
    quick, plain = Parser(syntax, start, None), Parser(syntax, start, None)
    quick_events, plain_events = [], []
    for piece in filter(None, pieces):
        may_skip = quick.plain_text_kind and not piece[-1].isspace() and not set(piece) & set(syntax.wake_chars)
        quick_events += [quick.plain_text_kind(piece)] if may_skip else quick.feed(piece)
        plain.plain_text_kind = None
        plain_events += plain.feed(piece)
    assert merged(quick_events + quick.finish(False)) == merged(plain_events + plain.finish(False))
