"""What `read_regular` reads in one step, the parser must read alike, and find nothing to report in."""

from random import Random

import pytest

from sidecar.formats import Start
from sidecar.formats.regular import read_regular
from sidecar.formats.whitespace import MAX_FRAME
from tests.formats.invariants import TOOLS, check_regular, fragments
from tests.formats.support import syntax_of
from tests.formats.wire import WRITERS

READ_IN_ONE_STEP = ("kimi_k2", "hermes", "deepseek_r1", "deepseek_v31", "mistral")
GAPS = ["", "", "", "\n", "\n\n", " ", "\n  ", "\u00a0", " " * MAX_FRAME, "\n" * (MAX_FRAME + 3)]
PROSE = ["", "Hm.", "a < b", "One.\n\n  Two", "{", "```", "get_weather"]
ARGUMENTS = [
    *({}, {"city": "Oslo"}, {"city": "Oslo"}, {"city": "</think></tool_call><|tool_call_end|>[TOOL_CALLS]"}),
    *({"city": 7}, {"arguments": {"city": "Oslo"}}, {"days": [1, 2.5]}, {"days": ["1"]}),
]


def nearly_regular(name, chance):
    reasoning = syntax_of(name).reasoning
    pieces = []
    if reasoning and chance.random() < 0.8:
        pieces += [chance.choice(["", reasoning.opener]), *chance.choices(PROSE), chance.choice(reasoning.closers)]
    pieces += chance.choices(PROSE)
    names = chance.choices(["get_weather", "plan", "Plan"], [5, 5, 1], k=chance.randrange(3))
    if names:
        pieces.append(WRITERS[name]([(tool, chance.choice(ARGUMENTS)) for tool in names]))
    text = "".join(chance.choice(GAPS) * (chance.random() < 0.5) + piece for piece in [*pieces, ""])
    if chance.random() < 0.3:
        at = chance.randint(0, len(text))
        text = text[:at] + chance.choice([*fragments(name), *GAPS]) + text[at + chance.randrange(2) :]
    return text


@pytest.mark.parametrize("name", WRITERS)
def test_a_regular_reply_is_read_as_the_parser_reads_it(name):
    chance, with_calls = Random(name), 0
    for _ in range(1500 if name in READ_IN_ONE_STEP else 200):
        tools = TOOLS if chance.random() < 0.9 else None
        text, start = nearly_regular(name, chance), chance.choice(list(Start))
        reply = check_regular(name, text, start, tools, mends=chance.random() < 0.8)
        with_calls += bool(reply and reply.written)
    assert with_calls > 30 or name not in READ_IN_ONE_STEP


def test_calls_are_numbered_from_the_first_index():
    text = WRITERS["kimi_k2"]([("plan", {}), ("get_weather", {})])
    calls = read_regular(text, syntax_of("kimi_k2"), Start.AFTER, TOOLS, 4, mends=True)
    assert [call.id for call in calls] == ["functions.plan:4", "functions.get_weather:5"]
