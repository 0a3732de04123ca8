"""The members of a Messages request as types. Whatever may be long stays `Raw`."""

from typing import Literal, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from sidecar.apis.messages.strings import ABSENT
from sidecar.errors import RequestError

T = TypeVar("T")


class Block(Struct):
    """A content block of any type, with the members of all that are translated."""

    type: str = ""
    text: Raw = ABSENT
    thinking: Raw = ABSENT
    signature: Raw = ABSENT
    source: Raw = ABSENT
    content: Raw = ABSENT
    input: Raw = ABSENT
    tool: Raw = ABSENT
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    tool_name: str | None = None
    is_error: bool | None = None
    title: str | None = None
    context: str | None = None


class Source(Struct):
    """Of an image or a document."""

    type: str = "base64"
    media_type: str = "image/jpeg"
    data: Raw = ABSENT
    url: Raw = ABSENT
    content: Raw = ABSENT


class OutputFormat(Struct):
    type: Literal["json_schema"] = "json_schema"
    schema: Raw = ABSENT


class OutputConfig(Struct):
    effort: str | None = None
    format: OutputFormat | None = None
    task_budget: Raw = ABSENT


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: Raw
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: OutputConfig | None = None


class Tool(Struct):
    type: str | None = None
    name: str = ""
    description: Raw = ABSENT
    input_schema: Raw = ABSENT
    strict: bool | None = None
    defer_loading: bool | None = None
    display_width_px: int | None = None
    display_height_px: int | None = None
    enable_zoom: bool | None = None


class ToolChange(Struct):
    """What a `tool_addition` or a `tool_removal` names."""

    type: Literal["tool_reference", "tool_definition"]
    name: str | None = None
    tool_name: str | None = None
    definition: Tool | None = None


class ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"] = "enabled"
    budget_tokens: int | None = None
    effort: str | None = None


# Not strict, since both engines take "5" for 5.
BLOCK = Decoder(Block, strict=False)
BLOCKS = Decoder(list[Block], strict=False)
ARRAY = Decoder(list[Raw])
MEMBERS = Decoder(dict[str, Raw])
SOURCE = Decoder(Source, strict=False)
TURNS = Decoder(list[Turn], strict=False)
TOOLS = Decoder(list[Tool], strict=False)
TOOL_CHANGE = Decoder(ToolChange, strict=False)
TOOL_CHOICE = Decoder(ToolChoice, strict=False)
THINKING = Decoder(Thinking, strict=False)
OUTPUT_CONFIG = Decoder(OutputConfig, strict=False)
OUTPUT_FORMAT = Decoder(OutputFormat, strict=False)


def decoded(decoder: "Decoder[T]", value: Raw, member: str) -> T:
    """Raises a 400 that names the place inside `member`."""
    try:
        return decoder.decode(value)
    except (msgspec.DecodeError, UnicodeError) as error:
        cause, _, place = str(error).partition(" - at `$")
        raise refused(member + place.removesuffix("`"), cause[:200]) from None


def refused(member: str, cause: str) -> RequestError:
    return RequestError(f"{member}: {cause}", member)
