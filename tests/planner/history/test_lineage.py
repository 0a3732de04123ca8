"""A turn is known again however a client rewrites it, and only after the same conversation."""

import json

import pytest

from sidecar.body import Body
from sidecar.engines import TurnKind
from sidecar.planner.history.lineage import Lineage, Turn

MARK = {"cache_control": {"type": "ephemeral"}}
ASK = {"role": "user", "content": "Hi"}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "Yes."}
ANSWER = {"role": "assistant", "content": "So."}
TURN = Turn("", [("f", '{"a": 1.0, "b": "\\u00e9"}')])


def lineage(*messages, shown=TurnKind):
    return Lineage(Body(json.dumps({"messages": messages}).encode()), "model", None, frozenset(shown))


def call(arguments='{"b":"é","a":1}', **members):
    calls = [{"id": "a", "type": "function", "function": {"name": "f", "arguments": arguments}}]
    return {"role": "assistant", "tool_calls": calls, **members}


def picture(url):
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}


@pytest.mark.parametrize(
    "echo",
    [
        call(content=None, refusal=None, annotations=[], reasoning_content=None),
        call(content="\n\n"),
        call(content=[{"type": "text", "text": "", **MARK}], **MARK),
        call({"a": 1, "b": "é"}),
    ],
)
def test_an_echo_has_the_digest_of_its_reply_and_leaves_later_digests_alone(echo):
    marked = {"content": [{"text": "Hi\n", "type": "text", **MARK}], "role": "user"}
    first, second = lineage(marked, echo, RESULT, call(), RESULT).gaps
    assert first.digest == lineage(ASK).digest_of_next(TURN)
    assert second.digest == lineage(ASK, call(), RESULT).digest_of_next(TURN)


def test_the_old_form_of_a_call_is_known_again():
    echo = {"role": "assistant", "function_call": call()["tool_calls"][0]["function"]}
    [gap] = lineage(ASK, echo, {"role": "function", "content": "Yes."}).gaps
    assert gap.digest == lineage(ASK).digest_of_next(TURN)


def test_whatever_else_the_model_saw_changes_the_digest():
    histories = [
        [ASK],
        [ASK, ASK],
        [ASK | {"role": "system"}],
        [ASK | {"name": "ann"}],
        [ASK | {"content": "H i"}],
        [picture("data:,a")],
        [picture("data:,b")],
        [ASK, call(), RESULT],
        [ASK, call(), RESULT | {"content": "No."}],
        [ASK, call('{"a": 1e999}'), RESULT],
        [ASK, call(reasoning_content="Own."), RESULT],
        [ASK | {"content": "\ud83d"}],
    ]
    assert len({lineage(*history).digest_of_next(TURN) for history in histories}) == len(histories)


@pytest.mark.parametrize(
    ("kind", "position"),
    [(TurnKind.EARLIER_CALL, 1), (TurnKind.ANSWER, 3), (TurnKind.INTERRUPTED_CALL, 5), (TurnKind.OPEN_CALL, 8)],
)
def test_only_the_kinds_that_are_shown_are_gaps(kind, position):
    history = [ASK, call(), RESULT, ANSWER, ASK, call(), RESULT, ASK, call(), RESULT, ANSWER]
    assert [gap.position for gap in lineage(*history, shown=[kind]).gaps] == [position]


def test_reasoning_in_a_part_is_the_clients_own():
    assert lineage(ASK, call(content=[{"type": "thinking", "thinking": "Own."}]), RESULT).gaps == []
