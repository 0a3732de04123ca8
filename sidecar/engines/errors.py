"""The errors that the engines answer with, read into values."""

import re
from dataclasses import dataclass

from sidecar import jsonio
from sidecar.jsonio import Json, as_object, as_text

_LONGEST_MESSAGE = 4096  # an engine may quote the whole request back

_NUMBER = r"(\d{1,12})"
# The wordings of SGLang 0.5.9 and 1.0.1, and of vLLM 0.17.1 and 0.35.0.
_CONTEXT_LENGTH = re.compile(
    rf"(?:context length (?:is only|is|of) |context length \(|maximum allowed length \(|maximum model length of "
    rf"|max_model_len=(?:max_total_tokens=)?|supports at most ){_NUMBER}"
)
_PROMPT_LENGTH = re.compile(
    rf"(?:Input length \(|The input \(|prompt \(length ){_NUMBER}"
    rf"|(?<!for )\b{_NUMBER} (?:input tokens|tokens from the input)"
)
_NO_TOOL_PARSER = re.compile(r'("auto" tool choice|tool_choice=.*) requires .*--tool-call-parser to be set')
_TOO_LONG = re.compile(r"context length|max_model_len|tokens is too large|maximum (?:allowed|model) length")


@dataclass(frozen=True, slots=True)
class Overflow:
    """The prompt, or the prompt and `max_tokens` together, do not fit the context. A count is None where not given."""

    prompt_tokens: int | None
    context_tokens: int | None

    @property
    def leaves_no_room(self) -> bool:
        """Whether the prompt is known to fill the context by itself."""
        if self.prompt_tokens is None or self.context_tokens is None:
            return False
        return self.prompt_tokens >= self.context_tokens


@dataclass(frozen=True, slots=True)
class Refusal:
    """An engine's error: the body of a reply that is not a 200, or an event inside a stream."""

    status: int
    message: str
    param: str | None = None

    @property
    def is_for_missing_tool_parser(self) -> bool:
        return self.status == 400 and _NO_TOOL_PARSER.match(self.message) is not None

    @property
    def overflow(self) -> Overflow | None:
        if self.status != 400 or not _TOO_LONG.search(self.message):
            return None
        return Overflow(_count(_PROMPT_LENGTH, self.message), _count(_CONTEXT_LENGTH, self.message))


def read_refusal(status: int, body: bytes) -> Refusal:
    error = jsonio.object_in(body)
    if error is None:
        return Refusal(status, body[:_LONGEST_MESSAGE].decode(errors="replace"))
    return _refusal(status, error)


def refusal_in_event(event: Json) -> Refusal | None:
    """The error that an event of a stream reports, if it reports one."""
    if not event.get("error") and "error" not in (event.get("object"), event.get("type")):
        return None
    code = _details(event).get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return _refusal(code, event)
    return _refusal(500, event)


def error_message(error: Json) -> str:
    """From a body or an event in any engine's shape; empty if it has none."""
    return as_text(_details(error).get("message")) or as_text(error.get("error")) or as_text(error.get("detail"))


def _refusal(status: int, error: Json) -> Refusal:
    return Refusal(status, error_message(error)[:_LONGEST_MESSAGE], as_text(_details(error).get("param")) or None)


def _details(error: Json) -> Json:
    """vLLM puts them under `error`, and SGLang at the top."""
    return as_object(error.get("error")) or error


def _count(pattern: re.Pattern[str], message: str) -> int | None:
    found = pattern.search(message)
    if found is None:
        return None
    return int(next(digits for digits in found.groups() if digits))
