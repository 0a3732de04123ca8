"""One class for each type of output item: the item itself, and the events between its `added` and its `done`."""

from abc import ABC, abstractmethod
from typing import ClassVar

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.parts import PartKind, ReplyPart
from sidecar.apis.responses.builtin_tools import BUILTINS
from sidecar.apis.responses.ids import output_item_id
from sidecar.apis.responses.request import Translation
from sidecar.apis.responses.tools import CUSTOM_INPUT, ToolKind, ToolName
from sidecar.apis.sealed import seal
from sidecar.jsonio import Json

Event = tuple[str, Json]
"""An event's type without `response.`, and its members but for those that place it."""


class OutputItem(ABC):
    id_prefix: ClassVar[str]

    def __init__(self, response_id: str, position: int, part: ReplyPart) -> None:
        self.id = output_item_id(self.id_prefix, response_id, position)
        self.position = position
        self.part = part

    @abstractmethod
    def begun(self) -> Json: ...

    @abstractmethod
    def ended(self, text: str, status: str) -> Json: ...

    def opening(self) -> list[Event]:
        return []

    def delta(self) -> Event | None:
        """The event for a piece of the text, less its `delta`. None: the pieces are not streamed."""
        return None

    def closing(self, text: str) -> list[Event]:
        return []


class Message(OutputItem):
    id_prefix = "msg"

    def __init__(self, response_id: str, position: int, part: ReplyPart) -> None:
        super().__init__(response_id, position, part)
        self.logprobs: list[Raw] = []
        self.ends_reply = False

    def begun(self) -> Json:
        return {"id": self.id, "type": "message", "status": "in_progress", "role": "assistant", "content": []}

    def ended(self, text: str, status: str) -> Json:
        phase = "final_answer" if self.ends_reply else "commentary"
        return {**self.begun(), "status": status, "content": [self._content(text)], "phase": phase}

    def opening(self) -> list[Event]:
        return [("content_part.added", {"content_index": 0, "part": self._content("")})]

    def delta(self) -> Event:
        return "output_text.delta", {"content_index": 0, "logprobs": []}

    def closing(self, text: str) -> list[Event]:
        return [
            ("output_text.done", {"content_index": 0, "text": text, "logprobs": self.logprobs}),
            ("content_part.done", {"content_index": 0, "part": self._content(text)}),
        ]

    def _content(self, text: str) -> Json:
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self.logprobs}


class ReasoningItem(OutputItem):
    id_prefix = "rs"
    event_name: ClassVar[str] = "reasoning_text"

    def __init__(self, response_id: str, position: int, part: ReplyPart, *, sealed: bool) -> None:
        super().__init__(response_id, position, part)
        self._sealed = sealed

    def begun(self) -> Json:
        return {"id": self.id, "type": "reasoning", "status": "in_progress", "summary": [], "content": []}

    def ended(self, text: str, status: str) -> Json:
        item = {**self.begun(), "status": status, "content": [{"type": "reasoning_text", "text": text}]}
        if self._sealed:
            item["encrypted_content"] = seal(text)
        return item

    def opening(self) -> list[Event]:
        return [("content_part.added", {"content_index": 0, "part": {"type": "reasoning_text", "text": ""}})]

    def delta(self) -> Event:
        return f"{self.event_name}.delta", {"content_index": 0}

    def closing(self, text: str) -> list[Event]:
        return [
            (f"{self.event_name}.done", {"content_index": 0, "text": text}),
            ("content_part.done", {"content_index": 0, "part": {"type": "reasoning_text", "text": text}}),
        ]


class OpenResponsesReasoning(ReasoningItem):
    """That specification has its own name for the same events."""

    event_name = "reasoning"


class SummarisedReasoning(ReasoningItem):
    """Clients that ask for a summary show nothing else. The whole text stands for it, and is streamed as it."""

    def ended(self, text: str, status: str) -> Json:
        return {**super().ended(text, status), "summary": [{"type": "summary_text", "text": text}]}

    def opening(self) -> list[Event]:
        return [("reasoning_summary_part.added", {"summary_index": 0, "part": {"type": "summary_text", "text": ""}})]

    def delta(self) -> Event:
        return "reasoning_summary_text.delta", {"summary_index": 0}

    def closing(self, text: str) -> list[Event]:
        return [
            ("reasoning_summary_text.done", {"summary_index": 0, "text": text}),
            ("reasoning_summary_part.done", {"summary_index": 0, "part": {"type": "summary_text", "text": text}}),
        ]


class _Call(OutputItem):
    item_type: ClassVar[str]

    def __init__(self, response_id: str, position: int, part: ReplyPart, tool: ToolName) -> None:
        super().__init__(response_id, position, part)
        self._tool = tool

    def begun(self) -> Json:
        return self.ended("", "in_progress")

    def _item(self, status: str, **members: object) -> Json:
        item: Json = {"id": self.id, "type": self.item_type, "status": status, "call_id": self.part.call_id}
        if self._tool.namespace is not None:
            item["namespace"] = self._tool.namespace
        return item | members


class FunctionCall(_Call):
    id_prefix = "fc"
    item_type = "function_call"

    def ended(self, text: str, status: str) -> Json:
        return self._item(status, name=self._tool.name, arguments=text)

    def delta(self) -> Event:
        return "function_call_arguments.delta", {}

    def closing(self, text: str) -> list[Event]:
        return [("function_call_arguments.done", {"name": self._tool.name, "arguments": text})]


class CustomCall(_Call):
    """Its input is inside the arguments, so it is sent when they are whole."""

    id_prefix = "ctc"
    item_type = "custom_tool_call"

    def ended(self, text: str, status: str) -> Json:
        return self._item(status, name=self._tool.name, input=_custom_input(text))

    def closing(self, text: str) -> list[Event]:
        given = _custom_input(text)
        return [("custom_tool_call_input.delta", {"delta": given}), ("custom_tool_call_input.done", {"input": given})]


class SearchCall(_Call):
    id_prefix = "tsc"
    item_type = "tool_search_call"

    def ended(self, text: str, status: str) -> Json:
        return self._item(status, execution="client", arguments=jsonio.object_in(text) or {})


class BuiltinCall(_Call):
    id_prefix = "bc"
    item_type = "call"

    def ended(self, text: str, status: str) -> Json:
        builtin = BUILTINS[self._tool.name]
        arguments = builtin.defaults | (jsonio.object_in(text) or {})
        return self._item(status, type=f"{self._tool.name}_call", **{builtin.member: arguments})


_REASONINGS: dict[str, type[ReasoningItem]] = {
    "openai": ReasoningItem,
    "summary": SummarisedReasoning,
    "open_responses": OpenResponsesReasoning,
}
_CALLS: dict[ToolKind, type[FunctionCall | CustomCall | SearchCall | BuiltinCall]] = {
    ToolKind.FUNCTION: FunctionCall,
    ToolKind.CUSTOM: CustomCall,
    ToolKind.SEARCH: SearchCall,
    ToolKind.BUILTIN: BuiltinCall,
}


def item_for(part: ReplyPart, response_id: str, position: int, translation: Translation) -> OutputItem:
    if part.kind is PartKind.TEXT:
        return Message(response_id, position, part)
    if part.kind is PartKind.REASONING:
        wishes = translation.wishes
        shown_as = _REASONINGS[wishes.reasoning_events]
        return shown_as(response_id, position, part, sealed=wishes.sealed_reasoning)
    kind, tool = translation.offer.called(part.name)
    return _CALLS[kind](response_id, position, part, tool)


def _custom_input(arguments: str) -> str:
    """A model may give its one string another key. Anything else goes as it was written, for the tool to refuse."""
    given = jsonio.object_in(arguments) or {}
    if isinstance(text := given.get(CUSTOM_INPUT), str):
        return text
    if len(given) == 1 and isinstance(text := next(iter(given.values())), str):
        return text
    return arguments
