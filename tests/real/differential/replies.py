"""A reply of any route, streamed or whole, as one flat table of members that two replies can be compared by."""

import json
from dataclasses import dataclass

from tests.real.differential.cases import Wish
from tests.support.serving import events

_TEXT_IN_PIECES = {
    "content",
    "reasoning",
    "reasoning_content",
    "text",
    "arguments",
    "thinking",
    "partial_json",
    "delta",
}
_INDEXED = {"choices", "tool_calls"}


@dataclass(frozen=True)
class Observed:
    status: int
    members: dict
    """Each leaf by its dotted path. A stream's events are merged, and a chat's `delta` is called `message`."""
    in_every_event: frozenset
    """The paths that a client may read in any chunk with a choice, without looking first."""

    @property
    def failed(self):
        return self.status != 200 or any(value for path, value in self.members.items() if path.startswith("error"))

    def said(self):
        """The first choice of a chat."""
        message = "choices.0.message."
        reasoning = self.members.get(message + "reasoning") or self.members.get(message + "reasoning_content")
        calls = []
        while name := self.members.get(f"{message}tool_calls.{len(calls)}.function.name"):
            calls.append((name, self.members.get(f"{message}tool_calls.{len(calls)}.function.arguments")))
        return Wish(reasoning or "", self.members.get(message + "content") or "", tuple(calls))


def observe(response):
    if response.content_type != "text/event-stream":
        is_json = response.content_type == "application/json" and response.data
        whole = json.loads(response.data) if is_json else {"text": response.data.decode()}
        return Observed(response.status, dict(_leaves(whole)), frozenset())
    merged, chunks = {"done": response.data.rstrip().endswith(b"[DONE]")}, []
    for event in events(response.data):
        if event.get("choices"):
            chunks.append(_member_names(event))
        if event.get("type") == "content_block_delta":  # each kind of delta is merged with its own kind
            event["delta"] = {event["delta"]["type"]: event["delta"]}
        _merge(merged, {event["type"]: event} if "type" in event else event)
    for choice in merged.get("choices", {}).values():
        if "delta" in choice:
            choice["message"] = choice.pop("delta")
    everywhere = frozenset.intersection(*chunks) if chunks else frozenset()
    return Observed(response.status, dict(_leaves(merged)), everywhere)


def _member_names(chunk):
    choice = chunk["choices"][0]
    delta = choice.get("delta", {})
    if choice.get("finish_reason"):  # a busy vLLM joins the last text to the finish, so no client can count on it there
        delta = {name: value for name, value in delta.items() if not (name in _TEXT_IN_PIECES and value)}
    in_delta = (f"choice.delta.{name}" for name in delta)
    return frozenset((*chunk, *(f"choice.{name}" for name in choice), *in_delta))


def _merge(merged, event):
    for name, value in event.items():
        if name in _INDEXED and isinstance(value, list):
            for entry in value:
                merged[name] = merged.get(name) or {}
                _merge(merged[name].setdefault(entry["index"], {}), entry)
        elif isinstance(value, dict):
            merged[name] = merged.get(name) or {}
            _merge(merged[name], value)
        elif value is None:
            merged.setdefault(name, None)
        elif isinstance(value, list) or (isinstance(value, str) and name in _TEXT_IN_PIECES):
            merged[name] = (merged.get(name) or value[:0]) + value
        else:
            merged[name] = value


def _leaves(value, path=""):
    if path.endswith("usage") and value and "input_tokens" in value:  # Messages leaves out what the cache held
        cached = sum(value.get(f"cache_{use}_input_tokens") or 0 for use in ("read", "creation"))
        value = {**value, "input_tokens": value["input_tokens"] + cached}
    if path.endswith("arguments") and isinstance(value, str):
        yield path, _parsed(value)
    elif isinstance(value, dict | list) and value:
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, f"{path}.{key}" if path else str(key))
    else:
        yield path, value


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments
