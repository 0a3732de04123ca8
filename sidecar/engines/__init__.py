"""The server behind the sidecar: what the probe saw, what its release can do, and how requests are spelled for it.

Each engine is a folder, and no code outside this package asks which one it has. What talks to a running engine is in
`client` and `probe`, which are imported by name because they bring in aiohttp.
"""

from sidecar.engines.blocks import ReasoningBlock
from sidecar.engines.engine import PROBE_TEXT, Engine
from sidecar.engines.errors import Overflow, Refusal, error_message, read_refusal, refusal_in_event
from sidecar.engines.histories import Histories, Shape, TurnKind, probe_histories
from sidecar.engines.registry import KINDS, assumed_engine, product_of
from sidecar.engines.release import UNKNOWN_STYLE, Quirks, ReplyStyle
from sidecar.engines.spelling import REASONING_FIELDS, THINKING_KWARGS, stop_strings, thinking_kwargs

__all__ = [
    "KINDS",
    "PROBE_TEXT",
    "REASONING_FIELDS",
    "THINKING_KWARGS",
    "UNKNOWN_STYLE",
    "Engine",
    "Histories",
    "Overflow",
    "Quirks",
    "ReasoningBlock",
    "Refusal",
    "ReplyStyle",
    "Shape",
    "TurnKind",
    "assumed_engine",
    "error_message",
    "probe_histories",
    "product_of",
    "read_refusal",
    "refusal_in_event",
    "stop_strings",
    "thinking_kwargs",
]
