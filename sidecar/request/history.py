"""The messages of a chat: what they say about the reply to come, and how the template needs them."""

from collections import defaultdict, deque
from typing import Any

from msgspec import Raw

from sidecar import jsonio
from sidecar.body import Body, checked
from sidecar.engines.base import REASONING_FIELDS
from sidecar.errors import RequestError
from sidecar.formats import CallFormat, ReasoningFormat
from sidecar.request.plan import Decision

_NO_TEXT = (Raw(b"null"), Raw(b'""'))

Message = dict[str, Any]
"""Values are `Raw` until one is replaced."""


class Conversation:
    """Opens a message's text only when it has to: a long chat is mostly text that nothing here needs."""

    def __init__(self, body: Body) -> None:
        self._body = body
        raw = body.raw("messages")
        try:
            self._messages: list[Message] = [] if raw is None else jsonio.objects(raw)
        except ValueError:
            raise RequestError("messages must be an array of objects", "messages") from None

    @property
    def last_role(self) -> Any:
        return _read(self._messages[-1], "role") if self._messages else None

    @property
    def offers_tools(self) -> bool:
        """SGLang also takes tools inside a message."""
        return any("tools" in message for message in self._messages)

    @property
    def is_text(self) -> bool:
        contents = (_read(message, "content") for message in self._messages)
        parts = (part for content in contents if isinstance(content, list) for part in content)
        return all(isinstance(part, dict) and part.get("type") == "text" for part in parts)

    def outline(self, reasoning: ReasoningFormat | None) -> tuple[bool, bool] | None:
        """All that a Plan's decisions take from these messages; None if they depend on their text.

        Chats with one outline share decisions, so whatever else a planner comes to read has to be added here.
        """
        if not self._messages or "continue_final_message" in self._body or self.prompt_switch(reasoning):
            return None
        return self.last_role == "tool", self.offers_tools

    def continued_text(self) -> str | None:
        """The unfinished assistant turn that the model is asked to go on with."""
        if self._body.get("continue_final_message", bool) and self.last_role == "assistant":
            return _text(_read(self._messages[-1], "content"))
        return None

    def continue_with(self, message: Message) -> None:
        self._messages.append({"role": "assistant", **message})
        self._body.update({"continue_final_message": True, "add_generation_prompt": False})
        self._save()

    def prompt_switch(self, reasoning: ReasoningFormat | None) -> list[Decision]:
        """A word in the first message that the template obeys over its arguments."""
        switch = reasoning.prompt_switch if reasoning else None
        if switch is None or not self._messages or _read(self._messages[0], "role") != switch.role:
            return []
        text = _text(_read(self._messages[0], "content"))
        found = ((mode, word) for mode, word in (("off", switch.off), ("on", switch.on)) if word in text)
        return [Decision(mode, f"{word} in the {switch.role} message") for mode, word in found]

    def remove_prompt_switch(self, reasoning: ReasoningFormat) -> None:
        assert reasoning.prompt_switch is not None
        words = (reasoning.prompt_switch.off, reasoning.prompt_switch.on)
        content = _read(self._messages[0], "content")
        if isinstance(content, str):
            content = _without(content, words)
        else:
            content = [{**part, "text": _without(part["text"], words)} if _text([part]) else part for part in content]
        self._messages[0]["content"] = content
        self._save()

    def name_reasoning(self, name: str) -> None:
        """Put each earlier turn's reasoning under one field; a client that got both names sends both back."""
        other = REASONING_FIELDS[name == REASONING_FIELDS[0]]
        changed = False
        for message in self._messages:
            if other in message:
                text = message.pop(other)
                if message.get(name, _NO_TEXT[0]) in _NO_TEXT:
                    message[name] = text
                changed = True
        if changed:
            self._save()

    def lift_inline_reasoning(self, reasoning: ReasoningFormat) -> None:
        """Undo `reasoning_field inline` in the turns that a client sends back."""
        finished = self._messages[:-1] if self.last_role == "assistant" else self._messages
        for message in finished:
            content = _read(message, "content") if _read(message, "role") == "assistant" else None
            if isinstance(content, str) and content.startswith(reasoning.opener) and reasoning.closer in content:
                thought, _, message["content"] = content.removeprefix(reasoning.opener).partition(reasoning.closer)
                message[REASONING_FIELDS[0]] = thought
                self._save()

    def rewrite_ids(self, calls: CallFormat) -> int:
        """Give calls and their results ids of the family's form. Returns how many calls the conversation holds."""
        count = 0
        renamed: dict[str, deque[str]] = defaultdict(deque)
        for position, message in enumerate(self._messages):
            if "tool_calls" in message:
                made = _calls(message, position)
                if made:
                    renamed.clear()  # clients reuse ids from turn to turn; a result answers the latest
                for call in made:
                    given = str(call.get("id") or "")
                    needed = calls.history_id(given, call["function"]["name"], count)
                    renamed[given].append(needed)
                    count += 1
                    if needed != given:
                        call["id"], message["tool_calls"] = needed, made
                        self._save()
            elif "tool_call_id" in message:
                given = str(_read(message, "tool_call_id") or "")
                if waiting := renamed.get(given):
                    needed = waiting.popleft() if len(waiting) > 1 else waiting[0]
                    if needed != given:
                        message["tool_call_id"] = needed
                        self._save()
        return count

    def _save(self) -> None:
        self._body.set("messages", self._messages)


def _read(message: Message, name: str) -> Any:
    value = message.get(name)
    return jsonio.loads(value) if isinstance(value, Raw) else value


def _calls(message: Message, position: int) -> list[dict[str, Any]]:
    name = f"messages[{position}].tool_calls"
    calls: list[Any] = checked(_read(message, "tool_calls"), list, name) or []
    for call in calls:
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise RequestError(f"each of {name} must be an object with function.name", name)
    return calls


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    texts = (part.get("text") for part in content if isinstance(part, dict))
    return "".join(text for text in texts if isinstance(text, str))


def _without(text: str, words: tuple[str, ...]) -> str:
    while any(word in text for word in words):  # taking one out can join the halves of another
        for word in words:
            text = text.replace(word, "")
    return text
