"""Finds the assistant turns in one decoded row and mends them in place."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sidecar.commands.repair.listed import TEXT, NamedText, texts_in
from sidecar.commands.repair.split import Split, Splitter
from sidecar.commands.repair.thinking import WRAPPERS, began_by_thinking, was_cut
from sidecar.engines import REASONING_FIELDS
from sidecar.formats import Tool
from sidecar.jsonio import as_objects

_ASSISTANT = ("assistant", "gpt", "model")
_CONVERSATIONS = ("messages", "conversations")
_UNCLEAR_CUT = "left as it is: it was cut off, and only its prompt or request could show whether it is reasoning"


@dataclass
class SavedTurn:
    """An assistant's text at `holder[key]`. Reasoning and calls go beside it."""

    holder: dict[str, Any]
    key: str
    choice: dict[str, Any] | None = None
    # The ids by which the tool results after this turn refer to its calls.
    result_ids: Sequence[str] = ()
    # What `holder` stands in for, if it is no part of the row.
    named: NamedText | None = None


@dataclass
class Findings:
    """What one row turned out to hold."""

    turns: int = 0
    mended: int = 0
    already_split: int = 0
    calls: int = 0
    reasoning: int = 0
    warnings: list[str] = field(default_factory=list)
    # Those of the named fields that it has.
    paths: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Mender:
    splitter: Splitter
    # The named fields. With none, it looks for assistant turns.
    paths: Sequence[str] = ()
    reasoning_fields: Sequence[str] = REASONING_FIELDS
    # For rows that do not list their own.
    tools: Sequence[Tool] = ()

    def mend(self, row: dict[str, Any] | list[dict[str, Any]]) -> Findings:
        """A list is the reply to a batch on SGLang's /generate."""
        findings = Findings()
        for each in row if isinstance(row, list) else [row]:
            self._mend_row(each, findings)
        return findings

    def _mend_row(self, row: dict[str, Any], findings: Findings) -> None:
        tools = tools_in(row) or self.tools
        if not self.paths:
            self._mend_turns(_turns_in(row), row, tools, findings)
        parents = [path.rpartition(".")[0] for path in self.paths]
        for path, parent in zip(self.paths, parents, strict=True):
            turns_before = findings.turns
            self._mend_turns(_turns_at(row, path, has_sibling=parents.count(parent) > 1), row, tools, findings)
            if findings.turns > turns_before:
                findings.paths.add(path)

    def _mend_turns(
        self, turns: Iterator[SavedTurn], row: dict[str, Any], tools: Sequence[Tool], findings: Findings
    ) -> None:
        calls_so_far = 0
        for turn in turns:
            findings.turns += 1
            self._mend_turn(turn, row, tools, calls_so_far, findings)
            is_alternative = turn.choice is not None or turn.named is not None  # which continues no other's count
            if not is_alternative and isinstance(calls := turn.holder.get("tool_calls"), list):
                calls_so_far += len(calls)

    def _mend_turn(
        self, turn: SavedTurn, row: dict[str, Any], tools: Sequence[Tool], first_index: int, findings: Findings
    ) -> None:
        reasoned = any(_filled(turn.holder.get(name)) for name in REASONING_FIELDS if name != turn.key)
        called = _filled(turn.holder.get("tool_calls"))
        cut = was_cut(turn.choice or turn.holder)

        def split(text: str, reasoned: bool, called: bool) -> Split | None:
            """The text's parts, unless there is nothing to take out of it."""
            if not text:
                return None
            callable_tools = None if called else tools
            parts = self.splitter.split(text, callable_tools, first_index, cut, reasoned)
            found_reasoning = bool(parts.reasoning) or parts.content.strip() != text.strip()
            if parts.calls or (found_reasoning and not reasoned):
                return parts
            return None

        text = _text_of(turn.holder.get(turn.key)) or ""
        parts = split(text, reasoned, called)
        began_inside = cut and not called and self._begins_in_reasoning(turn, text, row)
        if began_inside is None:
            findings.warnings.append(_UNCLEAR_CUT)
            return
        if began_inside:
            thinking = self.splitter.split_thinking(text, tools, first_index)
            parts = thinking if _filled(thinking.reasoning) else parts
        if parts is None:
            if reasoned or called:
                findings.already_split += 1
            if not reasoned and self.splitter.has_closer(text):
                findings.warnings.append("left as it is: its reasoning marker reads as part of the answer")
        elif split(parts.content, reasoned or _filled(parts.reasoning), called or bool(parts.calls)):
            # A second run could not tell this turn from one that still needs mending.
            findings.warnings.append("left as it is: its answer would still hold markers")
        else:
            self._write(turn, parts, marks_split=cut and not reasoned)
            _record(parts, findings)

    def _begins_in_reasoning(self, turn: SavedTurn, text: str, row: dict[str, Any]) -> bool | None:
        """For a cut text with no reasoning markers. None if it may well, but the row does not show it.

        A text beside a reasoning field, even an empty one, was split.
        """
        reasoning = self.splitter.syntax.reasoning
        is_split = any(turn.holder.get(name) is not None for name in REASONING_FIELDS if name != turn.key)
        if reasoning is None or is_split or not text.strip():
            return False
        if reasoning.opener.strip() in text or self.splitter.has_closer(text):
            return False
        shown = began_by_thinking(row, reasoning, self.splitter.begins_by_thinking)
        if shown is None and self.splitter.begins_by_thinking:
            return None
        return bool(shown)

    def _write(self, turn: SavedTurn, parts: Split, *, marks_split: bool) -> None:
        """`marks_split`: no reasoning is written as an empty one, or a second run would take the answer for it."""
        holder = turn.holder
        holder[turn.key] = _answer_like(turn, parts)
        if parts.reasoning or (marks_split and self.splitter.syntax.reasoning):
            holder.update({name: parts.reasoning for name in self.reasoning_fields if name != turn.key})
        if parts.calls:
            holder["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call_id, call in zip(self._ids(turn, parts), parts.calls, strict=True)
            ]
            if turn.choice and turn.choice.get("finish_reason") == "stop":
                turn.choice["finish_reason"] = "tool_calls"
        if turn.named:
            turn.named.save()

    def _ids(self, turn: SavedTurn, parts: Split) -> Sequence[str]:
        """Tool results are not ours to change, so calls take the ids that those use, if the family allows any id."""
        family = self.splitter.syntax.calls
        if len(turn.result_ids) == len(parts.calls) and family and not family.rewrites_history:
            return turn.result_ids
        return [call.id for call in parts.calls]


def _record(parts: Split, findings: Findings) -> None:
    findings.mended += 1
    if parts.reasoning:
        findings.reasoning += 1
    findings.calls += len(parts.calls)
    if parts.cut_off:
        findings.warnings.append("a call that was cut off stays in the text")
    if parts.malformed:
        findings.warnings.append("a malformed call stays in the text")


def _answer_like(turn: SavedTurn, parts: Split) -> Any:
    """The answer, in the shape that the turn's text had."""
    before = turn.holder[turn.key]
    if isinstance(before, list):
        if not parts.content:
            return []
        return [{**before[0], "text": parts.content}]
    is_only_calls = bool(parts.calls) and not parts.content
    if is_only_calls and turn.key == "content":
        return None
    return parts.content


def _filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return bool(value)


def _text_of(content: Any) -> str | None:
    """A string, or a list of nothing but text parts."""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(map(_is_text_part, content)):
        return "".join(part["text"] for part in content)
    return None


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _speaker(message: dict[str, Any]) -> str | None:
    speaker = message.get("role", message.get("from"))
    if not isinstance(speaker, str):
        return None
    return speaker.strip().lower()


def _turns_in(value: Any) -> Iterator[SavedTurn]:
    """The assistant turns of a message, a conversation, a response, or a row that wraps any of them."""
    if isinstance(value, list):
        yield from _conversation(as_objects(value))
        for result in as_objects(value):
            yield from _generated(result)
    elif isinstance(value, dict):
        yield from _conversation([value])
        yield from _generated(value)
        for name in _CONVERSATIONS:
            yield from _conversation(as_objects(value.get(name)))
        for choice in as_objects(value.get("choices")):
            message = choice.get("message")
            if isinstance(message, dict) and _speaker(message) in (None, *_ASSISTANT):
                yield SavedTurn(message, "content", choice)
            elif isinstance(choice.get("text"), str) and "finish_reason" in choice:  # of /v1/completions
                yield SavedTurn(choice, "text", choice)
        for name in WRAPPERS:
            yield from _turns_in(value.get(name))


def _generated(result: dict[str, Any]) -> Iterator[SavedTurn]:
    """A result of SGLang's /generate."""
    if isinstance(result.get("text"), str) and isinstance(result.get("meta_info"), dict):
        yield SavedTurn(result, "text", result)


def _conversation(messages: list[dict[str, Any]]) -> Iterator[SavedTurn]:
    for index, message in enumerate(messages):
        key = "content" if "role" in message else "value"
        if _speaker(message) in _ASSISTANT and (key in message or "tool_calls" in message):
            yield SavedTurn(message, key, result_ids=_result_ids(messages, index + 1))


def _result_ids(messages: list[dict[str, Any]], start: int) -> list[str]:
    ids = []
    for index in range(start, len(messages)):
        if not isinstance(call_id := messages[index].get("tool_call_id"), str):
            break
        ids.append(call_id)
    return ids


def _turns_at(value: Any, path: str, has_sibling: bool) -> Iterator[SavedTurn]:
    """The turns under a dotted path. A number in it picks an item of a list; with none, every item is followed.

    `has_sibling`: another field of the same object is mended too, so the two cannot share `reasoning`.
    """
    head, _, rest = path.partition(".")
    if not path:
        yield from _turns_in(value)
    elif isinstance(value, list):
        if not head.isdecimal():
            for item in value:
                yield from _turns_at(item, path, has_sibling)
        elif int(head) < len(value):
            yield from _turns_at(value[int(head)], rest, has_sibling)
    elif isinstance(value, dict):
        if path in value:
            yield from _turns_of_member(value, path, has_sibling)
        elif rest:
            yield from _turns_at(value.get(head), rest, has_sibling)
            if all(map(str.isdecimal, rest.split("."))):
                yield from _listed_turns(value, head, tuple(map(int, rest.split("."))))


def _turns_of_member(holder: dict[str, Any], key: str, has_sibling: bool) -> Iterator[SavedTurn]:
    member = holder[key]
    if member is not None and _text_of(member) is None:
        yield from _turns_in(member)
        yield from _listed_turns(holder, key)
    elif _speaker(holder) in (None, *_ASSISTANT):
        yield _named_turn(NamedText(holder, key)) if has_sibling else SavedTurn(holder, key)


def _listed_turns(holder: dict[str, Any], key: str, picked: tuple[int, ...] = ()) -> Iterator[SavedTurn]:
    if isinstance(holder.get(key), list) and _speaker(holder) in (None, *_ASSISTANT):
        for indexes in texts_in(holder[key]):
            if indexes[: len(picked)] == picked:
                yield _named_turn(NamedText(holder, key, indexes))


def _named_turn(named: NamedText) -> SavedTurn:
    return SavedTurn(named.message, TEXT, named=named)


def tools_in(row: dict[str, Any]) -> list[Tool]:
    """The tools that a row or a request lists. Some formats need their schemas to tell "1" from 1."""
    listed = row.get("tools")
    if isinstance(listed, str):  # data sets often keep them as JSON text
        with suppress(ValueError):
            listed = json.loads(listed)
    tools = []
    for entry in as_objects(listed):
        function = entry.get("function", entry)
        if isinstance(function, dict) and isinstance(function.get("name"), str):
            parameters = function.get("parameters")
            tools.append(Tool(function["name"], parameters if isinstance(parameters, dict) else None))
    for name in WRAPPERS:
        if not tools and isinstance(row.get(name), dict):
            tools = tools_in(row[name])
    return tools
