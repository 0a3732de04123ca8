"""Decides, from how the first generation ended, what the second one is."""

from dataclasses import dataclass

from sidecar.planner.plan import SecondTry
from sidecar.reply.client_choice import Shortfall


@dataclass(frozen=True, slots=True)
class Recovery:
    second_try: SecondTry
    indexes: tuple[int, ...]
    """The client's choices that it is for."""


def choose_recovery(shortfalls: list[Shortfall], max_tokens: int | None) -> Recovery | None:
    """`max_tokens` is what one choice may take over both generations. None if nothing of it is left."""
    first = shortfalls[0]
    # One request can mend only those that lack the same.
    alike = [each for each in shortfalls if (each.cause, each.tools) == (first.cause, first.tools)]
    tokens_left = None
    if max_tokens is not None:
        tokens_left = max_tokens - max(shortfall.most_tokens_used for shortfall in alike)
        if tokens_left < 1:
            return None
    # One prompt serves all the choices, so it can hold their text only if there is just one.
    reasoning, content = (first.reasoning, first.content) if len(alike) == 1 else ("", "")
    second_try = SecondTry(reasoning, len(alike), tokens_left, first.cause, content, first.tools)
    return Recovery(second_try, tuple(each.index for each in alike))
