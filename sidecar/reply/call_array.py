"""Calls that come as a bare JSON array, which is how a call is forced where no structural tag can be."""

import json
import re
from typing import Any

from sidecar.jsonio import Json

_OPENING = re.compile(r"\s*\[\s*")
_SEPARATOR = re.compile(r"\s*(?:,\s*)?")
_DECODER = json.JSONDecoder(strict=False)


def array_pieces(text: str) -> list[Any] | None:
    """The calls in a JSON array of `{"name", "parameters"}`, as an engine would report them. None for other text.

    If the array stops short, the last piece is a call with no name.
    """
    opening = _OPENING.match(text)
    if opening is None:
        return None
    pieces: list[Any] = []
    position = opening.end()
    while not text.startswith("]", position):
        try:
            call, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            stops_short = position == len(text) or text.startswith("{", position)
            return [*pieces, {}] if stops_short else None
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return None
        pieces.append(_piece(call))
        separator = _SEPARATOR.match(text, end)
        assert separator is not None
        position = separator.end()
    return pieces or None


def _piece(call: Json) -> Json:
    arguments = call.get("parameters", call.get("arguments")) or {}
    return {"function": {"name": call["name"], "arguments": json.dumps(arguments, ensure_ascii=False)}}
