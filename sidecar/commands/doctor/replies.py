"""The first choice of a chat reply in one shape, whether it was streamed, sent whole, or parsed here from raw text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sidecar.engines import error_message
from sidecar.formats import Call, Content, Parser, Reasoning, Start, Syntax, Tool, text_of
from sidecar.jsonio import Json, as_object, as_objects, as_text, object_in
from sidecar.reply.sse import split_events, take_data

_LONGEST_ERROR = 200  # bytes, of a body that is not JSON


class WrittenCall(NamedTuple):
    name: str
    arguments: str

    @property
    def values(self) -> Json | None:
        """None unless the arguments are a JSON object."""
        return object_in(self.arguments or "{}")


@dataclass
class Output:
    reasoning: str = ""
    content: str = ""
    calls: list[WrittenCall] = field(default_factory=list)
    finish: str | None = None
    error: str = ""
    stop_string: str | None = None
    """The request's stop string that ended it."""
    token_ids: list[int] = field(default_factory=list)
    token_bytes: list[bytes] = field(default_factory=list)
    """From its logprobs."""
    token_count: int | None = None
    malformed: bool = False
    """Whether the parser met a malformed call. Only `parsed` sets it."""
    cut_off: bool = False
    """Whether the text ended inside a call. Only `parsed` sets it."""
    status: int = 200

    @property
    def cut(self) -> bool:
        """Whether something other than the model ended it."""
        return self.finish in ("length", "abort") or self.stop_string is not None

    @property
    def answered(self) -> bool:
        return bool(self.calls or self.content.strip())

    def summary(self) -> Json:
        if self.error:
            return {"error": self.error}
        return {
            "reasoning": self.reasoning,
            "content": self.content,
            "tool_calls": [call._asdict() for call in self.calls],
            "finish_reason": self.finish,
        }


def read_reply(status: int, body: bytes) -> Output:
    whole = object_in(body)
    if status != 200:
        cause = error_message(whole or {}) or body[:_LONGEST_ERROR].decode(errors="replace")
        return Output(error=f"HTTP {status}: {cause}", status=status)
    output = Output()
    calls: dict[str, WrittenCall] = {}
    for chunk in [whole] if whole else _chunks(body):
        if chunk.get("error"):
            output.error = error_message(chunk) or "an error event"
        output.token_count = as_object(chunk.get("usage")).get("completion_tokens") or output.token_count
        for choice in as_objects(chunk.get("choices")):
            if not choice.get("index"):
                _add_message(output, calls, choice)
                _add_tokens_and_finish(output, choice)
    output.calls = list(calls.values())
    if output.finish is None and not output.error:
        output.error = "the reply is not a finished chat completion"
    return output


def parsed(
    text: str,
    syntax: Syntax,
    start: Start,
    tools: Sequence[Tool] | None,
    like: Output,
    *,
    mends: bool = True,
    json_answer: bool = False,
) -> Output:
    """What the sidecar's parser makes of a raw generation. `like` says how that ended."""
    parser = Parser(syntax, start, tools, mends=mends, json_answer=json_answer)
    events = parser.feed(text) + parser.finish(like.cut)
    calls = [WrittenCall(event.name, event.arguments) for event in events if isinstance(event, Call)]
    finish = like.finish
    if finish in ("stop", "tool_calls"):
        finish = "tool_calls" if calls else "stop"
    return Output(
        reasoning=text_of(events, Reasoning),
        content=text_of(events, Content),
        calls=calls,
        finish=finish,
        stop_string=like.stop_string,
        malformed=parser.malformed,
        cut_off=parser.cut_off,
    )


def _chunks(stream: bytes) -> list[Json]:
    payloads = (take_data(event)[1] for event in split_events(stream))
    return [chunk for payload in payloads if payload and (chunk := object_in(payload))]


def _add_message(output: Output, calls: dict[str, WrittenCall], choice: Json) -> None:
    message = as_object(choice.get("message") or choice.get("delta"))
    output.reasoning += as_text(message.get("reasoning_content") or message.get("reasoning"))
    output.content += as_text(message.get("content"))
    for position, call in enumerate(as_objects(message.get("tool_calls"))):
        key = str(call.get("index") if "delta" in choice else position)
        function = as_object(call.get("function"))
        name, arguments = calls.get(key, ("", ""))
        calls[key] = WrittenCall(name + as_text(function.get("name")), arguments + as_text(function.get("arguments")))


def _add_tokens_and_finish(output: Output, choice: Json) -> None:
    output.finish = as_text(choice.get("finish_reason")) or output.finish
    output.stop_string = as_text(choice.get("matched_stop") or choice.get("stop_reason")) or output.stop_string
    ids = choice.get("token_ids") or choice.get("response_token_ids")
    if isinstance(ids, list):
        output.token_ids += ids
    output.token_bytes += map(_token_bytes, as_objects(as_object(choice.get("logprobs")).get("content")))


def _token_bytes(logprob: Json) -> bytes:
    given = logprob.get("bytes")
    if given and isinstance(given, list) and all(type(byte) is int and 0 <= byte < 256 for byte in given):
        return bytes(given)
    return as_text(logprob.get("token")).encode(errors="replace")
