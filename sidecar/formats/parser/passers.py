"""Most of a long call is the inside of one string, whose text needs no parsing to be sent on.

A passer takes the next text of such a string. It returns what the parser would emit for it as arguments, or None if
the parser has to see it. What was passed is fed to the parser later, in one piece.
"""

import re
from collections.abc import Callable

Passer = Callable[[str], str | None]

_is_inside_string = re.compile(r'[^"\\\x00-\x1f]*(?:\\["\\/bfnrt][^"\\\x00-\x1f]*)*').fullmatch


def pass_json_string(text: str) -> str | None:
    return text if _is_inside_string(text) else None


def limited(passer: Passer, room: float, *, emits: bool = True) -> Passer:
    """For at most `room` characters. Without `emits` the call is held until it is whole, so each text gives ""."""

    def pass_text(text: str) -> str | None:
        nonlocal room
        room -= len(text)
        piece = passer(text) if room >= 0 else None
        return piece if emits or piece is None else ""

    return pass_text
