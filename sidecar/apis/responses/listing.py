"""A page of a stored response's input items."""

from collections.abc import Mapping, Sequence

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.responses import wire
from sidecar.apis.responses.ids import input_item_id
from sidecar.apis.strings import (
    is_string,
)
from sidecar.errors import RequestError
from sidecar.jsonio import Json

_USUAL_LIMIT, _HIGHEST_LIMIT = 20, 100
_LIMITS = {str(limit): limit for limit in range(1, _HIGHEST_LIMIT + 1)}


def list_items(response_id: str, items: Sequence[Raw], query: Mapping[str, str]) -> bytes:
    limit = _LIMITS.get(query.get("limit", str(_USUAL_LIMIT)))
    if limit is None:
        raise RequestError(f"limit must be a whole number from 1 to {_HIGHEST_LIMIT}", "limit")
    order = query.get("order", "desc")
    if order not in ("asc", "desc"):
        raise RequestError("order must be asc or desc", "order")

    listed = list(_by_id(response_id, items).items())
    if order == "desc":
        listed.reverse()
    if after := query.get("after"):
        ids = [item_id for item_id, _ in listed]
        if after not in ids:
            raise RequestError("after is not the id of one of this response's input items", "after")
        listed = listed[ids.index(after) + 1 :]
    page = [_in_full(item_id, item) for item_id, item in listed[:limit]]
    first, last = (page[0]["id"], page[-1]["id"]) if page else (None, None)
    more = len(listed) > limit
    return jsonio.dumps({"object": "list", "data": page, "first_id": first, "last_id": last, "has_more": more})


def _by_id(response_id: str, items: Sequence[Raw]) -> dict[str, Raw]:
    """An id that is missing or repeated is replaced, or paging by it would never end."""
    named: dict[str, Raw] = {}
    for position, item in enumerate(items):
        item_id = wire.read_item(item, "input").id
        if not item_id or item_id in named:
            item_id = input_item_id(response_id, position)
        named[item_id] = item
    return named


def _in_full(item_id: str, raw: Raw) -> Json:
    """Requests may spell a message in short."""
    item, members = wire.read_item(raw, "input"), jsonio.members(raw)
    full: Json = {**members, "id": item_id, "type": item.kind, "status": item.status or "completed"}
    if item.kind == "message" and is_string(item.content):
        if item.role == "assistant":
            full["content"] = [{"type": "output_text", "text": item.content, "annotations": []}]
        else:
            full["content"] = [{"type": "input_text", "text": item.content}]
    return full
