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
    fingerprint: str | None = None
    nulls_at_finish: tuple[str, ...] = ()
    """The members that only the finishing chunk's choice has, and that are null unless they were asked for."""
    tokenize_route: str | None = None


UNKNOWN_STYLE = ReplyStyle()


def reply_style(engine: Engine) -> ReplyStyle:
    if engine.kind == "sglang":
        return ReplyStyle("matched_stop", counts_markers=True, tokenize_route="/tokenize")
    if engine.kind == "vllm":
        return ReplyStyle(
            "stop_reason",
            fingerprints_last_chunk=True,
            fingerprint=engine.fingerprint,
            nulls_at_finish=("weight_versions",),
            tokenize_route="/tokenize",
        )
    return UNKNOWN_STYLE
