"""Where the engines' chat replies differ, for the parts that the sidecar writes in their place."""

from dataclasses import dataclass

from sidecar.engines.base import Engine


@dataclass(frozen=True, slots=True)
class ReplyStyle:
    stop_member: str | None = None
    """The member of a choice that names the stop string which ended it."""
    counts_markers: bool = False
    """Whether its `reasoning_tokens` include the markers around the reasoning."""
    fingerprints_last_chunk: bool = False
    """Whether only a stream's last chunk has `system_fingerprint`, be that the finish or the usage."""
    tokenize_route: str | None = None


_STYLES = {
    "sglang": ReplyStyle("matched_stop", counts_markers=True, tokenize_route="/tokenize"),
    "vllm": ReplyStyle("stop_reason", fingerprints_last_chunk=True, tokenize_route="/tokenize"),
}
UNKNOWN_STYLE = ReplyStyle()


def reply_style(engine: Engine) -> ReplyStyle:
    return _STYLES.get(engine.kind, UNKNOWN_STYLE)
