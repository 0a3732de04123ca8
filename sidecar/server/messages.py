"""The routes of the Messages API."""

from aiohttp import web

from sidecar.server.turn import Turn

ROUTES = frozenset({"/v1/messages", "/v1/messages/count_tokens"})


async def answer(turn: Turn, body: bytes) -> web.StreamResponse:
    """A POST to one of `ROUTES`."""
    return await turn.native(turn.record.path, body)
