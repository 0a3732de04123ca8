"""What the server behind the sidecar can do, and how it spells things. One module an engine."""

from collections.abc import Collection

from sidecar.engines.base import THINKING_KWARGS, Engine
from sidecar.engines.sglang import SGLang
from sidecar.engines.vllm import VLLM

__all__ = ["KINDS", "THINKING_KWARGS", "VLLM", "Engine", "SGLang", "assumed_engine"]

KINDS: dict[str, type[Engine]] = {"sglang": SGLang, "vllm": VLLM}
_RELEASES = {"sglang": "1.0.1", "vllm": "0.35.0"}


def assumed_engine(kind: str, has: Collection[str] = ()) -> Engine:
    """A current release of an engine that nobody probed. `has` lists its parsers: "reasoning", "tools"."""
    reasoning = "reasoning" in has
    return KINDS[kind](
        version=_RELEASES[kind], parses_reasoning=reasoning, parses_tools="tools" in has, gate=reasoning, assumed=True
    )
