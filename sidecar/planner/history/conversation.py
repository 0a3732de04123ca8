"""The messages of a chat: what the planner may know of them, and the edits that it may ask for."""

import re
from itertools import repeat
from operator import contains
from typing import Any

from msgspec import DecodeError, Raw, Struct
from msgspec.json import Decoder

from sidecar import jsonio
from sidecar.engines import REASONING_FIELDS
from sidecar.errors import RequestError
from sidecar.formats import Content, Padding, Parser, PromptSwitch, Start, Syntax, text_of
from sidecar.jsonio import Json, as_object, as_objects, as_text
from sidecar.rules import Mode

Message = dict[str, Any]
"""Values are `Raw` until one is replaced."""

_DECLARING_ROLES = ("root", "system", "developer")  # whose tools SGLang 1.0.1 offers
_STRINGS = Decoder(list[str])

_GAP = "\n\n"


class Continuation(Struct, frozen=True):
    """The unfinished assistant turn that the model is asked to go on with."""

    is_blank: bool = True
    holds_closer: bool = False
    has_reasoning_field: bool = False
    """Its reasoning is finished, and is in a field rather than in its text."""
    open_from: frozenset[Start] = frozenset()
    """The starts from which its text leaves the model inside its reasoning."""
    ends_in_text: bool = False
    """It breaks off in the middle of a thought or an answer, rather than after a marker."""


class ConversationFacts(Struct, frozen=True):
    """All that the planner knows of the messages. Chats that agree in these share their decisions."""

    after_tool_result: bool
    declared_tools: bytes | None
    """The JSON array of the tools that system messages declare."""
    prompt_modes: tuple[Mode, ...]
    """What words in the first message ask for, which the template obeys over its arguments; the stronger first."""
    continuation: Continuation | None
    notes: tuple[str, ...] = ()
    """What had to be fitted."""
    uses_legacy_functions: bool = False
    has_replies: bool = False
    """Whether the assistant has spoken."""
    has_calls_in_text: bool = False


class InlineBlock(Struct, frozen=True):
    """How to write reasoning into a turn's text."""

    opener: str
    """Empty if the prompt has opened the block."""
    padding: Padding

    def around(self, thought: str, closer: str) -> str:
        padding = self.padding
        if padding.after_opener:
            thought = thought.lstrip("\n")
        if padding.before_closer:
            thought = thought.rstrip()
        opening = self.opener + padding.after_opener if self.opener else ""
        return opening + thought + padding.before_closer + closer + padding.after_closer


class MessageEdits(Struct, frozen=True):
    """What the planner wants changed in the messages."""

    remove_prompt_switch: bool = False
    resume_after: Message | None = None
    """The members of an assistant turn to append, for the model to go on with."""
    inline_reasoning: InlineBlock | None = None
    """Move the continued turn's reasoning field into its text, as a closed block."""
    block_before_calls: InlineBlock | None = None
    """An empty one for each turn whose calls were written into its text."""


class Conversation:
    """Opens a message's text only when it has to: a long chat is mostly text that nothing here needs.

    Whoever changes `messages` sets `changed`; until then the client's own bytes are sent. `roles` has the
    role of each message.
    """

    __slots__ = (
        "_syntax",
        "changed",
        "messages",
        "notes",
        "roles",
        "turns_with_calls_in_text",
        "uses_legacy_functions",
    )

    def __init__(self, raw: Raw | None, syntax: Syntax) -> None:
        try:
            self.messages: list[Message] = [] if raw is None else jsonio.objects(raw)
        except ValueError:
            raise RequestError("messages must be an array of objects", "messages") from None
        self.roles = _roles_of(self.messages)
        self.changed = False
        self.notes: tuple[str, ...] = ()
        self.uses_legacy_functions = False
        self.turns_with_calls_in_text: list[Message] = []
        self._syntax = syntax

    def has(self, name: str) -> bool:
        """Whether any message has this member. It is far quicker than a loop that then finds nothing to do."""
        return any(map(contains, self.messages, repeat(name)))

    def note(self, note: str) -> None:
        """Something was changed that the client did not ask for."""
        self.changed = True
        if note not in self.notes:
            self.notes += (note,)

    def replace(self, messages: list[Message], note: str) -> None:
        self.messages, self.roles = messages, _roles_of(messages)
        self.note(note)

    def facts(self, *, continued: bool) -> ConversationFacts:
        """`continued`: the request asks to go on with its last message."""
        last_role = self.roles[-1] if self.roles else None
        continuation = self._continuation() if continued and last_role == "assistant" else None
        after_result = last_role == "tool"
        return ConversationFacts(
            after_result,
            self._declared_tools(),
            self._prompt_modes(),
            continuation,
            self.notes,
            self.uses_legacy_functions,
            "assistant" in self.roles,
            bool(self.turns_with_calls_in_text),
        )

    def begun_answer(self) -> str:
        """What the last message has after its reasoning."""
        text, reasoning = _text(read(self.messages[-1], "content")), self._syntax.reasoning
        start = Start.INSIDE if reasoning and reasoning.closer in text else Start.BEFORE
        parser = Parser(self._syntax, start, None, exact_answer=True)
        events = (*parser.feed(text), *parser.finish(cut=False))
        return text_of(events, Content)

    def is_text(self) -> bool:
        for message in self.messages:
            content = read(message, "content")
            if isinstance(content, list) and any(jsonio.as_object(part).get("type") != "text" for part in content):
                return False
        return True

    def apply(self, edits: MessageEdits) -> None:
        reasoning = self._syntax.reasoning
        if edits.remove_prompt_switch and reasoning and reasoning.prompt_switch:
            self._remove_prompt_switch(reasoning.prompt_switch)
        if edits.resume_after is not None:
            self.messages.append({"role": "assistant", **edits.resume_after})
            self.roles.append("assistant")
        if edits.inline_reasoning is not None and reasoning:
            last = self.messages[-1]
            self._write_block(last, edits.inline_reasoning.around(reasoning_of(last), reasoning.closer))
        if edits.block_before_calls is not None and reasoning:
            for turn in self.turns_with_calls_in_text:
                content = read(turn, "content")
                if isinstance(content, str) and reasoning.closer not in content:
                    self._write_block(turn, edits.block_before_calls.around("", reasoning.closer))
        self.changed = True

    def _declared_tools(self) -> bytes | None:
        if not self.has("tools"):
            return None
        tools: list[Any] = []
        for message in self.messages:
            if "tools" in message and as_text(read(message, "role")).lower() in _DECLARING_ROLES:
                tools += as_objects(read(message, "tools"))
        return jsonio.dumps(tools) if tools else None

    def _prompt_modes(self) -> tuple[Mode, ...]:
        reasoning = self._syntax.reasoning
        if reasoning is None or reasoning.prompt_switch is None or not self.messages:
            return ()
        switch, first = reasoning.prompt_switch, self.messages[0]
        if read(first, "role") != switch.role:
            return ()
        text = _text(read(first, "content"))
        words: dict[Mode, str] = {"off": switch.off, "on": switch.on}
        return tuple(mode for mode, word in words.items() if word in text)

    def _continuation(self) -> Continuation:
        last, reasoning = self.messages[-1], self._syntax.reasoning
        content = read(last, "content")
        text = _text(content)
        written = text.rstrip()
        ends_in_text = bool(written) and not written.endswith(self._syntax.markers)
        if reasoning is None:
            return Continuation(is_blank=not written, ends_in_text=ends_in_text)
        has_marker = reasoning.opener in text or reasoning.closer in text
        return Continuation(
            is_blank=not written,
            holds_closer=reasoning.closer in text,
            has_reasoning_field=bool(reasoning_of(last)) and not has_marker and not isinstance(content, list),
            open_from=frozenset(start for start in Start if self._ends_in_reasoning(text, start)),
            ends_in_text=ends_in_text,
        )

    def _ends_in_reasoning(self, text: str, start: Start) -> bool:
        parser = Parser(self._syntax, start, None)
        parser.feed(text)
        return parser.in_reasoning

    def _remove_prompt_switch(self, switch: PromptSwitch) -> None:
        first = self.messages[0]
        content = read(first, "content")
        if isinstance(content, str):
            first["content"] = _without_switch(content, switch)
            return
        for part in as_objects(content):
            if isinstance(part.get("text"), str):
                part["text"] = _without_switch(part["text"], switch)
        first["content"] = content

    def _write_block(self, turn: Message, block: str) -> None:
        """In place of the turn's reasoning field."""
        answer = self._syntax.answer
        text = as_text(read(turn, "content"))
        if text and answer:
            text = answer.joiner + answer.openers[0].render() + text
        turn["content"] = block + text
        for name in REASONING_FIELDS:
            turn.pop(name, None)


def read(message: Message, name: str) -> Any:
    value = message.get(name)
    if not isinstance(value, Raw):
        return value
    try:
        return jsonio.loads(value)
    except ValueError as error:
        raise RequestError(f"the {name} of a message is not valid JSON: {error}", "messages") from None


def _roles_of(messages: list[Message]) -> list[str]:
    """Read together, which is several times quicker than one by one."""
    try:
        return _STRINGS.decode(jsonio.dumps([message.get("role") for message in messages]))
    except (DecodeError, UnicodeError):
        return [as_text(read(message, "role")) for message in messages]


def has_calls(message: Message) -> bool:
    calls = message.get("tool_calls")
    if isinstance(calls, Raw):
        return b"{" in bytes(calls)
    return bool(calls)


def has_parts(message: Message) -> bool:
    content = message.get("content")
    if isinstance(content, Raw):
        return memoryview(content)[0] == ord("[")
    return isinstance(content, list)


def reasoning_of(message: Message) -> str:
    return next(filter(None, (as_text(read(message, name)) for name in REASONING_FIELDS)), "")


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(as_text(part.get("text")) for part in as_objects(content))
    return as_text(content)


def _without_switch(text: str, switch: PromptSwitch) -> str:
    words = re.compile(f"{re.escape(switch.off)}|{re.escape(switch.on)}")
    # Taking a word out can join the halves of another. A space in that one's place joins nothing.
    return words.sub(" ", words.sub("", text))


def content_of(message: Message) -> str | list[Any]:
    """A string if it is all text, so that it reads the same in whichever form the client sends it next."""
    content = read(message, "content")
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return [content]
    if all(_is_text(part) for part in content):
        return "\n".join(part["text"] for part in content)
    return content


def joined(*contents: str | list[Any], gap: str = _GAP) -> str | list[Any]:
    filled = [content for content in contents if content]
    texts = [content for content in filled if isinstance(content, str)]
    if len(texts) == len(filled):
        return gap.join(texts)
    return [part for content in filled for part in _parts(content)]


def merged(messages: list[Message]) -> Message:
    """The first message, with the contents of all."""
    if len(messages) == 1:
        return messages[0]
    return {**messages[0], "content": joined(*map(content_of, messages))}


def _is_text(part: Any) -> bool:
    part = as_object(part)
    return part.get("type") in ("text", "input_text") and isinstance(part.get("text"), str)


def _parts(content: str | list[Any]) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content
