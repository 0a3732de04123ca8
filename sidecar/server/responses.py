"""The routes of the Responses API."""

from pathlib import Path

from aiohttp import web

from sidecar.server import routes
from sidecar.server.settings import Settings
from sidecar.server.turn import Turn

ROUTE = "/v1/responses"


class Responses:
    """One for a process. `shared` is the folder that the workers have in common, if there are several."""

    def __init__(self, settings: Settings, shared: Path | None) -> None:
        self._settings = settings
        self._shared = shared

    async def answer(self, turn: Turn, body: bytes) -> web.StreamResponse:
        """A request with any method to `ROUTE`, or to a path below it."""
        route = routes.planned_as(turn.record.path, body) if body or turn.request.method == "POST" else None
        if route is None:
            return await turn.forwarder.unchanged(turn.target, body)
        return await turn.native(route, body)

    async def close(self) -> None:
        """The server is stopping, and no request is left."""
