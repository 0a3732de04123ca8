"""The first choice of a chat reply in one shape, whether it was streamed, sent whole, or parsed here from raw text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sidecar.formats import Call, Content, Parser, Reasoning, Start, Syntax, Tool
from sidecar.jsonio import Json, as_object, as_objects, as_text, object_in
from sidecar.response.sse import split_events, take_data


class Called(NamedTuple):
    name: str
    arguments: str

    @property
    def values(self) -> Json | None:
        """None unless the arguments are a JSON object."""
        return object_in(self.arguments or "{}")


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: list[Called] = field(default_factory=list)
    finish: str | None = None
    error: str = ""
    stop_string: str | None = None
    """The request's stop string that ended it."""
    token_ids: list[int] = field(default_factory=list)
    token_bytes: list[bytes] = field(default_factory=list)
    """From its logprobs."""
    token_count: int | None = None
    malformed: bool = False
    cut_off: bool = False
    """With the last: what the parser met, in a reply made by `parsed`."""

    @property
    def cut(self) -> bool:
        return self.finish in ("length", "abort") or self.stop_string is not None

    @property
    def answered(self) -> bool:
        return bool(self.calls or self.content.strip())

    def summary(self) -> Json:
        calls = [call._asdict() for call in self.calls]
        parts = {
            "reasoning": self.reasoning,
            "content": self.content,
            "tool_calls": calls,
            "finish_reason": self.finish,
        }
        return {"error": self.error} if self.error else parts


def read_reply(status: int, body: bytes) -> Reply:
    whole = object_in(body)
    if status != 200:
        return Reply(error=f"HTTP {status}: {_message(whole or {}) or body[:200].decode(errors='replace')}")
    reply, calls = Reply(), dict[Any, Called]()
    chunks = [whole] if whole else [object_in(take_data(event)[1] or b"") for event in split_events(body)]
    for chunk in filter(None, chunks):
        if chunk.get("error"):
            reply.error = _message(chunk) or "an error event"
        reply.token_count = as_object(chunk.get("usage")).get("completion_tokens") or reply.token_count
        for choice in as_objects(chunk.get("choices")):
            if not choice.get("index"):
                _add(reply, calls, choice)
    reply.calls = list(calls.values())
    if reply.finish is None and not reply.error:
        reply.error = "the reply is not a finished chat completion"
    return reply


def parsed(text: str, syntax: Syntax, start: Start, tools: Sequence[Tool] | None, like: Reply) -> Reply:
    """What the sidecar's parser makes of a raw generation. `like` says how that ended."""
    parser = Parser(syntax, start, tools)
    events = parser.feed(text) + parser.finish(like.cut)
    calls = [Called(event.name, event.arguments) for event in events if isinstance(event, Call)]
    return Reply(
        reasoning="".join(event.text for event in events if isinstance(event, Reasoning)),
        content="".join(event.text for event in events if isinstance(event, Content)),
        calls=calls,
        finish=like.finish if like.finish not in ("stop", "tool_calls") else "tool_calls" if calls else "stop",
        stop_string=like.stop_string,
        malformed=parser.malformed,
        cut_off=parser.cut_off,
    )


def _add(reply: Reply, calls: dict[Any, Called], choice: Json) -> None:
    message = as_object(choice.get("message") or choice.get("delta"))
    reply.reasoning += as_text(message.get("reasoning_content") or message.get("reasoning"))
    reply.content += as_text(message.get("content"))
    for position, call in enumerate(as_objects(message.get("tool_calls"))):
        key, function = str(call.get("index")) if "delta" in choice else position, as_object(call.get("function"))
        name, arguments = calls.get(key, ("", ""))
        calls[key] = Called(name + as_text(function.get("name")), arguments + as_text(function.get("arguments")))
    reply.finish = as_text(choice.get("finish_reason")) or reply.finish
    reply.stop_string = as_text(choice.get("matched_stop") or choice.get("stop_reason")) or reply.stop_string
    ids = choice.get("token_ids") or choice.get("response_token_ids")
    reply.token_ids += ids if isinstance(ids, list) else []
    for entry in as_objects(as_object(choice.get("logprobs")).get("content")):
        reply.token_bytes.append(_token(entry))


def _token(entry: Json) -> bytes:
    given = entry.get("bytes")
    if given and isinstance(given, list) and all(type(byte) is int and 0 <= byte < 256 for byte in given):
        return bytes(given)
    return as_text(entry.get("token")).encode(errors="replace")


def _message(body: Json) -> str:
    """An error's text, in either engine's shape."""
    error = body.get("error")
    return as_text(error) or as_text((as_object(error) or body).get("message"))
