"""The ids that the sidecar gives out. An item's id holds its response's, so the store needs no index of items."""

import re
import secrets

# The `sc` tells them from an engine's ids, which are all hex.
_RESPONSE = re.compile(r"resp_sc[0-9a-f]{32}")
_OUTPUT_ITEM = re.compile(r"[a-z]+_(sc[0-9a-f]{32})o([0-9]{1,9})")
_INPUT_ITEM = re.compile(r"item_(sc[0-9a-f]{32})i([0-9]{1,9})")


def new_response_id() -> str:
    return f"resp_sc{secrets.token_hex(16)}"


def is_own(response_id: str) -> bool:
    return _RESPONSE.fullmatch(response_id) is not None


def output_item_id(prefix: str, response_id: str, position: int) -> str:
    return f"{prefix}_{response_id.removeprefix('resp_')}o{position}"


def input_item_id(response_id: str, position: int) -> str:
    return f"item_{response_id.removeprefix('resp_')}i{position}"


def place_of(item_id: str) -> tuple[str, int] | None:
    """The response that gave out this item, and the item's position in its output."""
    return _place(_OUTPUT_ITEM, item_id)


def input_place_of(item_id: str) -> tuple[str, int] | None:
    """The response whose `input_items` listed this item, and the item's position in its input."""
    return _place(_INPUT_ITEM, item_id)


def _place(pattern: re.Pattern[str], item_id: str) -> tuple[str, int] | None:
    found = pattern.fullmatch(item_id)
    if found is None:
        return None
    return f"resp_{found[1]}", int(found[2])
