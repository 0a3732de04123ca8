"""Decides, from how the first generation ended, what the second one is."""

from dataclasses import dataclass

from sidecar.request.plan import SecondTry
from sidecar.response.assembler import Shortfall


@dataclass(frozen=True, slots=True)
class Recovery:
    second_try: SecondTry
    indexes: tuple[int, ...]
    """The client's choices that it is for."""


def choose_recovery(shortfalls: list[Shortfall], max_tokens: int | None) -> Recovery | None:
    """`max_tokens` is what one choice may take over both generations. None if nothing of it is left."""
    tool = _tool(shortfalls[0])
    alike = [shortfall for shortfall in shortfalls if _tool(shortfall) == tool]  # one request can mend only these
    tokens_left = None
    if max_tokens is not None:
        tokens_left = max_tokens - max(shortfall.most_tokens_used for shortfall in alike)
        if tokens_left < 1:
            return None
    # One prompt serves all the choices, so it can hold their reasoning only if there is just one.
    reasoning = alike[0].reasoning if len(alike) == 1 else ""
    return Recovery(SecondTry(reasoning, len(alike), tokens_left, tool), tuple(each.index for each in alike))


def _tool(shortfall: Shortfall) -> str | None:
    return shortfall.invalid_call.name if shortfall.invalid_call else None
