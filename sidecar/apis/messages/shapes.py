"""The members of a Messages request as types. Whatever may be long stays `Raw`."""

from typing import Literal

from msgspec import Raw, Struct
from msgspec.json import Decoder

from sidecar.apis.strings import NULL


class ContentBlock(Struct):
    """A content block of any type, with the members of all that are translated."""

    type: str = ""
    text: Raw = NULL
    thinking: Raw = NULL
    signature: Raw = NULL
    source: Raw = NULL
    content: Raw = NULL
    input: Raw = NULL
    tool: Raw = NULL
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    tool_name: str | None = None
    is_error: bool | None = None
    title: str | None = None
    context: str | None = None


class MediaSource(Struct):
    """Of an image or a document."""

    type: str = "base64"
    media_type: str = "image/jpeg"
    data: Raw = NULL
    url: Raw = NULL
    content: Raw = NULL


class OutputFormat(Struct):
    type: Literal["json_schema"] = "json_schema"
    schema: Raw = NULL


class OutputConfig(Struct):
    effort: str | None = None
    format: OutputFormat | None = None
    task_budget: Raw = NULL


class InputMessage(Struct):
    role: Literal["user", "assistant", "system"]
    content: Raw
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: OutputConfig | None = None


class ToolDefinition(Struct):
    type: str | None = None
    name: str = ""
    description: Raw = NULL
    input_schema: Raw = NULL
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
    definition: ToolDefinition | None = None


class ToolChoiceConfig(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class ThinkingConfig(Struct):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"] = "enabled"
    budget_tokens: int | None = None
    effort: str | None = None


# Not strict, since both engines take "5" for 5.
BLOCK = Decoder(ContentBlock, strict=False)
BLOCKS = Decoder(list[ContentBlock], strict=False)
ARRAY = Decoder(list[Raw])
MEMBERS = Decoder(dict[str, Raw])
SOURCE = Decoder(MediaSource, strict=False)
TURNS = Decoder(list[InputMessage], strict=False)
TOOLS = Decoder(list[ToolDefinition], strict=False)
TOOL_CHANGE = Decoder(ToolChange, strict=False)
TOOL_CHOICE = Decoder(ToolChoiceConfig, strict=False)
THINKING = Decoder(ThinkingConfig, strict=False)
OUTPUT_CONFIG = Decoder(OutputConfig, strict=False)
OUTPUT_FORMAT = Decoder(OutputFormat, strict=False)
