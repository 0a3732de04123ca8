"""A history is fitted to what the template was seen to take. The templates here each imitate a public one's faults."""

import asyncio
import itertools
import json
import random
import re
from functools import cache

import pytest

from sidecar.engines import Histories, Shape, probe_histories
from sidecar.errors import RequestError
from tests.planner.planning import BARE, KIMI, QWEN, TOOLS, VLLM_BARE, engine, plan, sent

WORD = re.compile(r"w\d+x")
NUMBERS = itertools.count()


class Refused(Exception):
    pass


def need(condition):
    if not condition:
        raise Refused


def lenient(messages, effort=None):
    """Prints everything, with the ids."""
    return "".join(f"<{json.dumps(message)[:-2]}>" for message in messages) + "<end of turn><assistant>"


def by_position(messages, effort=None):
    """Shows no ids, and only the first of a turn's calls. Takes one system message, and loses other instructions."""
    shown = [m for place, m in enumerate(messages) if place == 0 or m["role"] not in ("system", "developer")]
    need(effort in (None, "low", "medium", "xhigh"))
    need(any(message["role"] == "user" for message in messages))
    return lenient([[m["role"], m["content"], [c["function"] for c in m.get("tool_calls", ())[:1]]] for m in shown])


def alternating(messages, effort=None):
    """Has no system role. The two sides alternate, not counting calls and results, and a result needs its call."""
    need(all(message["role"] in ("user", "assistant", "tool") for message in messages))
    sides = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
    need(messages[0]["role"] == "user" and sides == (["user", "assistant"] * len(sides))[: len(sides)])
    calls = {call["id"] for message in messages for call in message.get("tool_calls", ())}
    need(all(message["tool_call_id"] in calls for message in messages if message["role"] == "tool"))
    return lenient(messages)


def always_reasoning(messages, effort=None):
    need(all("reasoning_content" in message for message in messages if message["role"] == "assistant"))
    return lenient(messages)


def without_calls(messages, effort=None):
    return lenient([[message["role"], message["content"]] for message in messages])


def two_roles(messages, effort=None):
    return without_calls([message for message in messages if message["role"] in ("user", "assistant")])


def refusing_calls(messages, effort=None):
    need(not any("tool_calls" in message for message in messages))
    return lenient(messages)


def hoisting(messages, effort=None):
    return lenient(sorted(messages, key=lambda message: message["role"] != "system"))


def rendered(template, chat):
    effort = chat.get("reasoning_effort") or chat.get("chat_template_kwargs", {}).get("reasoning_effort")
    try:
        return template(chat["messages"], effort)
    except Refused:
        return None


@cache
def serving(template):
    async def render(chat):
        return template and rendered(template, chat)

    return engine(histories=asyncio.run(probe_histories(render)))


def history(letters):
    """S system, D developer, U user, A assistant; C a call, P two; R the last call's result, X one of no call."""
    messages, unanswered = [], []
    for letter in letters:
        word = f"w{next(NUMBERS)}x"
        if letter in "SDUA":
            role = {"S": "system", "D": "developer", "U": "user", "A": "assistant"}[letter]
            messages.append({"role": role, "content": word})
        elif letter in "RX":
            messages.append(
                {"role": "tool", "tool_call_id": unanswered.pop() if letter == "R" else "x", "content": word}
            )
        else:
            unanswered = [f"w{next(NUMBERS)}x" for _ in range(1 + (letter == "P"))]
            calls = [call(json.dumps({"city": each}), each.replace("w", "id")) for each in unanswered]
            unanswered = [each["id"] for each in calls]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
    return messages


def call(arguments, call_id="a"):
    return {"id": call_id, "type": "function", "function": {"name": "get_weather", "arguments": arguments}}


def agent_loop(rng):
    """The letters that each request of a session adds."""
    opening = rng.choice(["", "S", "SS", "DD", "SD"]) + rng.choice(["U", "UU", "US", "CR", "XU", "AU", "UX"])
    steps = ["CR", "CRS", "PRR", "PRRU", "CRU", "CXR", "CSR", "AU", "AAU", "ASU", "ADU", "AUU", "AUS", "AX", "ACR"]
    return [opening, *rng.choices(steps, k=4)]


@pytest.mark.parametrize("model", [KIMI, QWEN, "unknown"])
@pytest.mark.parametrize(
    "template", [by_position, alternating, always_reasoning, without_calls, two_roles, refusing_calls]
)
def test_every_text_reaches_the_model_and_each_request_begins_with_the_last(template, model):
    rng = random.Random(1)
    for _ in range(40):
        steps, messages, earlier = agent_loop(rng), [], []
        for letters in steps:
            messages += history(letters)
            chat = sent(on=serving(template), model=model, messages=messages)
            assert set(WORD.findall(rendered(template, chat) or "")) == set(WORD.findall(json.dumps(messages))), steps
            assert chat["messages"][: len(earlier)] == earlier, steps
            earlier = chat["messages"]


@pytest.mark.parametrize(
    ("template", "rules", "members"),
    [
        (lenient, "", {}),
        (hoisting, "", {}),
        (alternating, "fit_history off", {}),
        (alternating, "", {"chat_template": "{{ messages }}"}),
    ],
)
@pytest.mark.parametrize("model", [QWEN, "unknown"])
def test_a_history_is_left_alone_if_it_is_taken_or_nothing_is_known(template, rules, members, model):
    messages = history("DSXUUSPRRUAAS")
    planned = plan(rules, serving(template), model=model, messages=messages, **members)
    assert (json.loads(planned.body)["messages"], planned.notes) == (messages, ())


@pytest.mark.parametrize("template", [by_position, alternating])
def test_an_ordinary_history_is_never_touched(template):
    messages = history("UCRCRAU")
    assert sent(on=serving(template), model=QWEN, messages=messages)["messages"] == messages


def test_the_probe_tells_a_template_that_moves_system_messages():
    assert (serving(hoisting).histories.moves_system, serving(lenient).histories.moves_system) == (True, False)
    assert (serving(lenient).histories.unfit, serving(None).histories) == ({Shape.THINKING_PART}, Histories())


@pytest.mark.parametrize(
    "is_ill", [lambda count: count % 5 == 4, lambda count: count > 8], ids=["at times", "from then"]
)
async def test_an_engine_that_fails_during_the_probe_makes_no_history_unfit(is_ill):
    counts = itertools.count()

    async def render(chat):
        return None if is_ill(next(counts)) else rendered(lenient, chat)

    histories = await probe_histories(render)
    assert (histories.unfit - {Shape.THINKING_PART}, histories.efforts) == (frozenset(), ())


def fitted(shapes, messages, model=QWEN):
    planned = plan(on=engine(histories=Histories(unfit=frozenset(shapes))), model=model, messages=messages)
    return json.loads(planned.body)["messages"], planned.notes


@pytest.mark.parametrize("model", [QWEN, "unknown"])
def test_results_are_put_in_the_order_of_their_calls(model):
    user, turn, second, first = history("UPRR")
    assert fitted({Shape.RESULT_ORDER}, [user, turn, second, first], model) == (
        [user, turn, first, second],
        ("results_fitted",),
    )


def test_results_are_put_in_order_for_a_template_that_cannot_be_asked_and_nothing_else_is_changed():
    *earlier, second, first = history("DSXUUSPRR")
    assert sent(on=serving(None), model=QWEN, messages=[*earlier, second, first])["messages"] == [
        *earlier,
        first,
        second,
    ]


def test_a_result_with_a_wrong_id_still_answers_the_only_open_call():
    messages = history("UCX")
    assert fitted(set(Shape) - {Shape.RESULT, Shape.CALL}, messages)[0][-1] == messages[-1]


def test_a_late_system_message_reads_the_same_as_parts_and_as_a_string():
    as_string = [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Now"}]
    as_parts = [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in as_string]
    wanted = ([{"role": "user", "content": "Hi\n\n<system>\nNow\n</system>"}], ("roles_fitted",))
    assert fitted({Shape.LATE_SYSTEM}, as_string) == fitted({Shape.LATE_SYSTEM}, as_parts) == wanted


def test_merged_turns_keep_their_images():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    messages, _ = fitted({Shape.TWO_USERS}, [{"role": "user", "content": [image]}, {"role": "user", "content": "Hi"}])
    assert messages == [{"role": "user", "content": [image, {"type": "text", "text": "Hi"}]}]


@pytest.mark.parametrize("on", [BARE, VLLM_BARE])
@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("", {}),
        (None, {}),
        ({"city": "Oslo"}, {"city": "Oslo"}),
        (json.dumps('{"city": "Oslo"}'), {"city": "Oslo"}),
        ('{"city": "a\nb"}', {"city": "a\nb"}),
        ('{"city": "Os', {"_unparsed_arguments": '{"city": "Os'}),
        ("[1]", {"_unparsed_arguments": "[1]"}),
    ],
)
def test_earlier_arguments_become_an_objects_text(on, given, wanted):
    messages = [*history("U"), {"role": "assistant", "tool_calls": [call(given)]}]
    planned = plan(on=on, messages=messages)
    arguments = json.loads(planned.body)["messages"][1]["tool_calls"][0]["function"]["arguments"]
    assert (json.loads(arguments), planned.notes) == (wanted, ("arguments_fitted",))
    assert (
        sent("fit_history off", on, messages=messages)["messages"][1]["tool_calls"][0]["function"]["arguments"] == given
    )


@pytest.mark.parametrize(
    "part",
    [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "reasoning", "text": "Hm."},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]},
    ],
)
def test_reasoning_in_a_content_part_goes_to_its_field(part):
    answer = {"type": "text", "text": "Hello"}
    messages, _ = fitted({Shape.THINKING_PART}, [{"role": "assistant", "content": [part, answer]}])
    assert messages == [{"role": "assistant", "content": [answer], "reasoning_content": "Hm."}]


def test_the_old_functions_become_tools():
    turn = {"role": "assistant", "content": None, "function_call": {"name": "get_weather", "arguments": "{}"}}
    messages = [*history("U"), turn, {"role": "function", "name": "get_weather", "content": "21"}]
    chat = sent(messages=messages, functions=[TOOLS[0]["function"]], function_call="auto")
    _, turn, result = chat["messages"]
    assert (chat["tools"], "functions" in chat, "function_call" in turn) == (TOOLS, False, False)
    assert (result["role"], result["tool_call_id"]) == ("tool", turn["tool_calls"][0]["id"])


@pytest.mark.parametrize("model", [QWEN, "unknown"])
@pytest.mark.parametrize(("asked", "taken"), [("minimal", "low"), ("high", "xhigh"), ("medium", "medium")])
def test_an_effort_that_the_template_refuses_becomes_the_nearest(model, asked, taken):
    planned = plan(on=serving(by_position), model=model, reasoning_effort=asked)
    assert (json.loads(planned.body)["reasoning_effort"], "effort_fitted" in planned.notes) == (taken, asked != taken)
    assert (
        sent("fit_history off", serving(by_position), model=model, reasoning_effort=asked)["reasoning_effort"] == asked
    )


def test_any_message_is_fitted_or_refused():
    odd = [None, 1, "", "x", "function", "tool", "system", [], [1], [{}], {}, {"name": 1}, [{"function": {}}]]
    odd += [[{"type": "thinking"}], [{"type": "text"}], [call(5, [])], [call("{", None)] * 2]
    members = ["role", "content", "tool_calls", "tool_call_id", "function_call", "reasoning", "tools"]
    rng, planned = random.Random(1), 0
    for _ in range(1500):
        messages = history("".join(agent_loop(rng)))
        for _ in range(3):
            rng.choice(messages)[rng.choice(members)] = rng.choice(odd)
        on = engine(histories=Histories(unfit=frozenset(rng.sample(list(Shape), 9))))
        try:
            planned += bool(sent(on=on, model=rng.choice([KIMI, QWEN, "unknown"]), messages=messages)["messages"])
        except RequestError as error:
            assert error.status == 400
    assert planned > 1000


@pytest.mark.parametrize("refuses", [False, True])
async def test_the_probe_tells_whether_a_turn_can_be_continued(refuses):
    async def render(chat):
        return None if refuses and chat.get("continue_final_message") else json.dumps(chat)

    assert (await probe_histories(render)).can_continue is not refuses
