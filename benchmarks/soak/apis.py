"""One conversation in each API: how its next request is written, and how a reply is read and added to its history."""

import json
import re
from abc import ABC, abstractmethod

import msgspec

from benchmarks.load.script import MODEL, tool
from benchmarks.soak.scenes import STOP, TOOL, Heard, Plot, Scene

_DATA = re.compile(rb"^data: (\{.*\})\n", re.MULTILINE)
_RESULT = "Sunny."


class Conversation(ABC):
    """Each has a tool schema of its own, so that whatever the sidecar caches by tools keeps being pushed out."""

    label: str
    path: str
    plots = tuple(Plot)

    def __init__(self, name: str) -> None:
        self.name = name
        self.history: list[dict] = []
        self.function = tool(TOOL)["function"]
        self.function["parameters"]["properties"][f"note_{name}"] = {"type": "string"}

    def request(self, scene: Scene, stream: bool) -> bytes:
        self.history.append({"role": "user", "content": scene.question})
        return msgspec.json.encode({"model": MODEL, "stream": stream, **self._members(scene, stream)})

    def read(self, body: bytes) -> Heard:
        """`body` may be the start of a stream."""
        if body.startswith(b"{"):
            whole = msgspec.json.decode(body)
            return Heard(error=True) if whole.get("error") else self._read_whole(whole)
        return self._read_stream([msgspec.json.decode(data) for data in _DATA.findall(body)])

    def is_watched(self, stream: bool) -> bool:
        """Whether the sidecar sees the reasoning as it is written, and so can end a loop early."""
        return True

    @abstractmethod
    def finish_of(self, scene: Scene) -> str: ...

    @abstractmethod
    def remember(self, heard: Heard) -> None: ...

    @abstractmethod
    def _members(self, scene: Scene, stream: bool) -> dict: ...

    @abstractmethod
    def _read_whole(self, whole: dict) -> Heard: ...

    @abstractmethod
    def _read_stream(self, events: list[dict]) -> Heard: ...


class Chat(Conversation):
    label, path = "chat", "/v1/chat/completions"

    def is_watched(self, stream: bool) -> bool:
        return stream

    def finish_of(self, scene: Scene) -> str:
        return "tool_calls" if scene.ends_in_call else "stop"

    def remember(self, heard: Heard) -> None:
        message = {"role": "assistant", "reasoning_content": heard.reasoning, "content": heard.content}
        self.history.append(message)
        for name, arguments in heard.calls:
            function = {"name": name, "arguments": json.dumps(arguments)}
            message["tool_calls"] = [{"id": heard.call_id, "type": "function", "function": function}]
            self.history.append({"role": "tool", "tool_call_id": heard.call_id, "content": _RESULT})

    def _members(self, scene: Scene, stream: bool) -> dict:
        members = {"messages": self.history, "tools": [{"type": "function", "function": self.function}]}
        if stream:
            members["stream_options"] = {"include_usage": True}
        if scene.plot is Plot.STOP:
            members["stop"] = [STOP]
        if scene.plot is Plot.MISSING_CALL:
            members["tool_choice"] = "required"
        return members

    def _read_whole(self, whole: dict) -> Heard:
        return self._read_stream([whole])

    def _read_stream(self, events: list[dict]) -> Heard:
        heard, reasoning_fields = Heard(), set()
        calls: list[list[str]] = []  # each one's name, and its arguments so far
        for event in events:
            heard.error |= "error" in event
            heard.output_tokens += (event.get("usage") or {}).get("completion_tokens", 0)
            for choice in event.get("choices", ()):
                part = choice.get("delta") or choice.get("message") or {}
                for name in ("reasoning", "reasoning_content"):
                    if part.get(name):
                        reasoning_fields.add(name)
                        heard.reasoning += part[name]
                heard.content += part.get("content") or ""
                for call in part.get("tool_calls") or ():
                    if call.get("id"):
                        calls.append([call["function"]["name"], ""])
                        heard.call_id = call["id"]
                    calls[-1][1] += call["function"].get("arguments") or ""
                heard.finish = choice.get("finish_reason") or heard.finish
        if heard.finish and not heard.error:  # a stream that broke off may end in half a call
            heard.calls = [(name, json.loads(arguments)) for name, arguments in calls]
        ids = {event["id"] for event in events if event.get("choices")}
        heard.is_consistent = len(reasoning_fields) <= 1 and len(ids) <= 1
        return heard


class Responses(Conversation):
    label, path = "Responses, not stored", "/v1/responses"
    plots = tuple(plot for plot in Plot if plot is not Plot.STOP)  # the API has no stop strings

    def finish_of(self, scene: Scene) -> str:
        return "completed"

    def remember(self, heard: Heard) -> None:
        self.history += [*heard.response["output"], *self._results(heard)]

    def _results(self, heard: Heard) -> list[dict]:
        return [{"type": "function_call_output", "call_id": heard.call_id, "output": _RESULT} for _ in heard.calls]

    def _members(self, scene: Scene, stream: bool) -> dict:
        choice = "required" if scene.plot is Plot.MISSING_CALL else "auto"
        tools = [{"type": "function", **self.function}]
        return {"input": self.history, "tools": tools, "tool_choice": choice, "store": False}

    def _read_whole(self, whole: dict) -> Heard:
        heard = Heard(finish=whole["status"], response=whole)
        heard.output_tokens = (whole["usage"] or {}).get("output_tokens", 0)
        for item in whole["output"]:
            if item["type"] == "reasoning":
                heard.reasoning += item["content"][0]["text"]
            elif item["type"] == "message":
                heard.content += item["content"][0]["text"]
            else:
                heard.calls.append((item["name"], json.loads(item["arguments"])))
                heard.call_id = item["call_id"]
        return heard

    def _read_stream(self, events: list[dict]) -> Heard:
        def joined(kind: str) -> str:
            return "".join(event["delta"] for event in events if event["type"] == f"response.{kind}.delta")

        texts = joined("reasoning_text"), joined("output_text")
        heard = Heard(*texts, error=any(event["type"] == "error" for event in events))
        if events and events[-1]["type"] == "response.completed":
            heard = self._read_whole(events[-1]["response"])
        is_numbered = [event["sequence_number"] for event in events] == list(range(len(events)))
        heard.is_consistent = is_numbered and (heard.reasoning, heard.content) == texts
        return heard


class StoredResponses(Responses):
    label = "Responses, stored"
    previous_id: str | None = None

    def remember(self, heard: Heard) -> None:
        self.previous_id, self.history = heard.response["id"], self._results(heard)

    def _members(self, scene: Scene, stream: bool) -> dict:
        return {**super()._members(scene, stream), "store": True, "previous_response_id": self.previous_id}


class Messages(Conversation):
    label, path = "Messages", "/v1/messages"

    def finish_of(self, scene: Scene) -> str:
        if scene.plot is Plot.STOP:
            return "stop_sequence"
        return "tool_use" if scene.ends_in_call else "end_turn"

    def remember(self, heard: Heard) -> None:
        blocks = [{"type": "thinking", "thinking": heard.reasoning, "signature": ""}]
        self.history.append({"role": "assistant", "content": blocks})
        if heard.content:
            blocks.append({"type": "text", "text": heard.content})
        for name, arguments in heard.calls:
            blocks.append({"type": "tool_use", "id": heard.call_id, "name": name, "input": arguments})
            result = {"type": "tool_result", "tool_use_id": heard.call_id, "content": _RESULT}
            self.history.append({"role": "user", "content": [result]})

    def _members(self, scene: Scene, stream: bool) -> dict:
        tools = [{"name": TOOL, "input_schema": self.function["parameters"]}]
        members = {"messages": self.history, "tools": tools, "max_tokens": 16_384, "thinking": {"type": "adaptive"}}
        if scene.plot is Plot.STOP:
            members["stop_sequences"] = [STOP]
        if scene.plot is Plot.MISSING_CALL:
            members["tool_choice"] = {"type": "any"}
        return members

    def _read_whole(self, whole: dict) -> Heard:
        heard = Heard(finish=whole["stop_reason"], output_tokens=whole["usage"]["output_tokens"])
        for block in whole["content"]:
            heard.reasoning += block.get("thinking", "")
            heard.content += block.get("text", "")
            if block["type"] == "tool_use":
                heard.calls.append((block["name"], block["input"]))
                heard.call_id = block["id"]
        return heard

    def _read_stream(self, events: list[dict]) -> Heard:
        message = {"content": [], "stop_reason": None, "usage": {"output_tokens": 0}}
        blocks = message["content"]
        for event in events:
            match event["type"]:
                case "content_block_start":
                    blocks.append(event["content_block"])
                case "content_block_delta":
                    block = blocks[event["index"]]
                    for name in ("thinking", "text", "partial_json"):
                        block[name] = block.get(name, "") + event["delta"].get(name, "")
                case "content_block_stop" if blocks[-1]["type"] == "tool_use":
                    blocks[-1]["input"] = json.loads(blocks[-1]["partial_json"])
                case "message_delta":
                    message |= {**event["delta"], "usage": event["usage"]}
        heard = self._read_whole(message)
        heard.error = any(event["type"] == "error" for event in events)
        heard.is_consistent = heard.finish is None or events[-1]["type"] in ("message_delta", "message_stop")
        return heard


APIS = (Chat, Responses, StoredResponses, Messages)
