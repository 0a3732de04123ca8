"""Fits earlier turns to the template and the engine. Nothing here depends on a decision about the request."""

import re
from collections import defaultdict, deque
from functools import lru_cache
from typing import Any

from msgspec import Raw

from sidecar.body import Body, checked
from sidecar.engines import REASONING_FIELDS, Shape
from sidecar.errors import RequestError
from sidecar.formats import CallFormat, ReasoningFormat
from sidecar.planner.history import parts, results, tools, turns
from sidecar.planner.history.calls import (
    add_empty_reasoning,
    fit_arguments,
    lift_thinking_parts,
    offer_as_tools,
    rewrite_function_calls,
    write_calls_as_text,
    write_reasoning_as_text,
)
from sidecar.planner.history.conversation import Conversation, Message, read
from sidecar.planner.history.roles import fit_roles
from sidecar.profile import Profile

_NO_TEXT = (None, Raw(b"null"), Raw(b'""'))
_IN_PLAIN_CHATS = frozenset({Shape.SYSTEM, Shape.NO_REASONING, Shape.CALL})


def fit_history(conversation: Conversation, profile: Profile, body: Body) -> int:
    """Returns the index of the next call. Of `body` it changes only the old `functions`."""
    reasoning, calls = profile.syntax.reasoning, profile.syntax.calls
    fits = may_fit(body, profile)
    if fits:
        _fit_each_message(body, conversation, profile)
    if reasoning and profile.options.reasoning_field == "inline":
        _lift_inline_reasoning(conversation, reasoning)
    if profile.engine.release.history_reasoning and profile.has_format:
        _name_reasoning(conversation, profile.engine.release.history_reasoning)
    next_index = 0
    if calls and calls.rewrites_history:
        next_index = _rewrite_ids(conversation, calls)
    if fits:
        _fit_turns(conversation, profile)
    return next_index


def fit_offered_tools(body: Body, profile: Profile) -> tuple[str, ...]:
    """Returns the notes. It comes after the grammar is decided, which is made from the client's own schemas."""
    if may_fit(body, profile) and tools.fit_tools(body, profile.engine.histories.unfit):
        return ("tools_fitted",)
    return ()


def may_fit(body: Body, profile: Profile) -> bool:
    """Nothing is known of an unknown frontend, or of a template that the request brings."""
    return profile.options.fit_history == "on" and profile.engine.is_recognised and body.raw("chat_template") is None


def _fit_each_message(body: Body, conversation: Conversation, profile: Profile) -> None:
    engine = profile.engine
    if "functions" in body and profile.syntax.calls:  # else no call could be given back in the old form
        offer_as_tools(body, conversation)
    if "assistant" in conversation.roles or "function" in conversation.roles:
        if "function" in conversation.roles or conversation.has("function_call"):
            rewrite_function_calls(conversation)
        fit_arguments(conversation, engine.histories.taken)
    parts.replace_parts(conversation, engine.histories, spared=parts.place_of_question(conversation.roles))
    if Shape.THINKING_PART in engine.histories.unfit:
        lift_thinking_parts(conversation, engine.release.history_reasoning or REASONING_FIELDS[0])


def _is_plain_chat(roles: list[str]) -> bool:
    """At most one system message, then the user and the assistant by turns. Most requests are, so this is quick."""
    first = 1 if roles[:1] == ["system"] else 0
    return set(roles[first::2]) == {"user"} and set(roles[first + 1 :: 2]) <= {"assistant"}


def _fit_turns(conversation: Conversation, profile: Profile) -> None:
    """Each step may make a shape that a later one fits."""
    engine, histories, syntax = profile.engine, profile.engine.histories, profile.syntax
    unfit = histories.unfit
    if unfit.isdisjoint(_IN_PLAIN_CHATS) and _is_plain_chat(conversation.roles):
        return
    if Shape.RESULT_ORDER not in histories.taken:
        unfit |= {Shape.RESULT_ORDER}  # the calls' order is right for any template, so also for one that is unknown
    fit_roles(conversation, unfit)
    if Shape.TWO_ASSISTANTS in unfit:
        turns.merge_neighbours(conversation, "assistant")
    if not unfit.isdisjoint(results.SHAPES):
        results.fit_results(conversation, unfit)
    turns.open_with_user(conversation, unfit)

    has_unknown_syntax = syntax.calls is None and engine.parses_tools  # the model would imitate another one
    if Shape.CALL in unfit and not has_unknown_syntax:
        write_calls_as_text(conversation, syntax.calls)
        if syntax.calls:
            results.mark_results(conversation, syntax.calls)
    if Shape.RESULT in unfit:
        results.give_results_to_user(conversation)
    if syntax.reasoning and histories.before_text_of_calls.endswith(syntax.reasoning.opener):
        write_reasoning_as_text(conversation)

    if Shape.USER_AFTER_RESULT in unfit:
        turns.answer_results(conversation)
    if Shape.TWO_USERS in unfit:
        turns.merge_neighbours(conversation, "user")
    if Shape.NO_REASONING in unfit:
        add_empty_reasoning(conversation, engine.release.history_reasoning or REASONING_FIELDS[0])


def _lift_inline_reasoning(conversation: Conversation, reasoning: ReasoningFormat) -> None:
    """Undo `reasoning_field inline` in the turns that a client sends back. The last message may be unfinished."""
    for message in conversation.messages[:-1]:
        if read(message, "role") != "assistant":
            continue
        content = read(message, "content")
        if isinstance(content, str) and content.startswith(reasoning.opener) and reasoning.closer in content:
            thought, _, answer = content.removeprefix(reasoning.opener).partition(reasoning.closer)
            message.update(content=answer, reasoning_content=thought)
            conversation.changed = True


def _name_reasoning(conversation: Conversation, name: str) -> None:
    """Put each earlier turn's reasoning under one field; a client that got both names sends both back."""
    for other in REASONING_FIELDS:
        if other == name or not conversation.has(other):
            continue
        for message in conversation.messages:
            if other in message:
                text = message.pop(other)
                if message.get(name) in _NO_TEXT:
                    message[name] = text
                conversation.changed = True


def _rewrite_ids(conversation: Conversation, calls: CallFormat) -> int:
    """Give calls and their results ids of the family's form. Returns an index that no id of the client's holds."""
    count = 0
    renamed: dict[str, deque[str]] = defaultdict(deque)
    foreign_ids = []  # those whose index may be above the count, as after the client has compacted its history
    for position, message in enumerate(conversation.messages):
        if "tool_calls" in message:
            made = _calls_in(message, position)
            if made:
                renamed.clear()  # clients reuse ids from turn to turn; a result answers the latest
            for call in made:
                given = str(call.get("id") or "")
                needed = calls.history_id(given, call["function"]["name"], count)
                renamed[given].append(needed)
                count += 1
                if needed != given:
                    foreign_ids.append(given)
                    call["id"], message["tool_calls"] = needed, made
                    conversation.changed = True
        elif "tool_call_id" in message:
            given = str(read(message, "tool_call_id") or "")
            waiting = renamed.get(given)
            if not waiting:
                foreign_ids.append(given)
                continue
            needed = waiting.popleft() if len(waiting) > 1 else waiting[0]
            if needed != given:
                message["tool_call_id"] = needed
                conversation.changed = True
    if foreign_ids and calls.id_template:
        return max(count, _index_after(foreign_ids, calls))
    return count


def _index_after(ids: list[str], calls: CallFormat) -> int:
    matches = filter(None, map(_id_pattern(calls).fullmatch, ids))
    return max((int(digits) + 1 for match in matches for digits in match.groups()), default=0)


@lru_cache(maxsize=16)
def _id_pattern(calls: CallFormat) -> re.Pattern[str]:
    """Matches the ids of this family, and captures the index."""
    assert calls.id_template is not None
    shape = re.escape(calls.id_template.render(name="\0", index="\1"))
    return re.compile(shape.replace("\0", ".+").replace("\1", "([0-9]{1,18})"), re.DOTALL)


def _calls_in(message: Message, position: int) -> list[dict[str, Any]]:
    name = f"messages[{position}].tool_calls"
    calls: list[Any] = checked(read(message, "tool_calls"), list, name) or []
    for call in calls:
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise RequestError(f"each of {name} must be an object with function.name", name)
    return calls
