"""The store as one request reads it: only its owner's responses, and within the limits on bodies."""

from collections.abc import Mapping

from msgspec import Raw

from sidecar.apis.responses import ResponsesRequest, ids
from sidecar.apis.responses.errors import NOT_STORED
from sidecar.errors import RequestError
from sidecar.jsonio import Members
from sidecar.server.http.bodies import Claim
from sidecar.server.settings import MB, Settings
from sidecar.store import Owner, ResponseStore, StoredConversation

MOST_REFERENCED_RESPONSES = 10_000

_WHY_NOT_STORED = "it has expired, was deleted, was made with store: false, or is another key's"


class StoredReader:
    """What it reads is added to the request's claim first. Every method may raise RequestError or StoreError."""

    def __init__(self, store: ResponseStore, owner: Owner, claim: Claim, settings: Settings) -> None:
        self._store = store
        self._owner = owner
        self._claim = claim
        self._settings = settings

    async def response(self, response_id: str) -> Members | None:
        return await self._store.response(self._owner, response_id, self._reserve)

    async def conversation(self, response_id: str) -> StoredConversation | None:
        return await self._store.conversation(self._owner, response_id, self._reserve)

    async def resolve(self, request: ResponsesRequest) -> None:
        """Give the request the items that its `previous_response_id` and its references stand for."""
        body_size = self._claim.size
        earlier: list[Raw] = []
        if request.previous_id:
            conversation = await self.conversation(request.previous_id)
            if conversation is None:
                raise not_stored(f"previous_response_id {request.previous_id}", "previous_response_id", 400)
            earlier = [*conversation.input, *conversation.output]
        referenced = await self._referenced(request.references())
        # An item is read once and may be named any number of times. Not even a request that is alone gets that room.
        referenced_size = sum(map(len, referenced.values()))
        _refuse_over(self._settings.max_bodies, "--max-bodies-mb", referenced_size)
        self._grow_to(body_size + sum(map(len, earlier)) + referenced_size)
        request.resolve(earlier, referenced)

    async def _referenced(self, references: Mapping[int, str]) -> dict[int, Raw]:
        in_outputs = {index: place for index, item_id in references.items() if (place := ids.place_of(item_id))}
        in_inputs = {index: place for index, item_id in references.items() if (place := ids.input_place_of(item_id))}
        with_output, with_input = _responses_at(in_outputs), _responses_at(in_inputs)
        if len(with_output | with_input) > MOST_REFERENCED_RESPONSES:
            raise RequestError(f"input refers to more than {MOST_REFERENCED_RESPONSES:,} responses", "input", 413)
        outputs = await self._store.outputs(self._owner, with_output, self._reserve)
        inputs = {name: found.input for name in with_input if (found := await self.conversation(name))}
        items = _items_at(in_outputs, outputs) | _items_at(in_inputs, inputs)
        for index, item_id in references.items():
            if index not in items:
                raise not_stored(f"input[{index}], item {item_id[:100]!r},", f"input[{index}].id", 400)
        return items

    def _reserve(self, size: int) -> None:
        self._grow_to(self._claim.size + size)

    def _grow_to(self, size: int) -> None:
        _refuse_over(self._settings.max_body, "--max-body-mb", size)
        self._claim.grow_to(size)


def not_stored(what: str, member: str, status: int) -> RequestError:
    return RequestError(f"{what} {NOT_STORED}: {_WHY_NOT_STORED}", member, status)


def _responses_at(places: Mapping[int, tuple[str, int]]) -> set[str]:
    return {response_id for response_id, _ in places.values()}


def _items_at(places: Mapping[int, tuple[str, int]], items: Mapping[str, list[Raw]]) -> dict[int, Raw]:
    return {
        index: items[response_id][position]
        for index, (response_id, position) in places.items()
        if position < len(items.get(response_id, ()))
    }


def _refuse_over(limit: int, flag: str, size: int) -> None:
    if size > limit:
        cause = f"with its stored items, input is over the sidecar's limit of {limit / MB:g} MB ({flag})"
        raise RequestError(cause, "input", 413)
