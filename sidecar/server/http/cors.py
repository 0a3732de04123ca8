"""Lets a browser read the sidecar's own errors from just those origins that may read the engine's replies.

The engine decides. It is asked when an error is about to go to a page; while it is down, its last answer stands.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web
from cachetools import LRUCache

from sidecar.engines.client import Client, new_session
from sidecar.errors import EngineError

ASK_SECONDS = 0.5
_REMEMBERED_ORIGINS = 1024
_LONGEST_ORIGIN = 300  # a scheme, a host name and a port
_STRANGER = "http://sidecar.invalid"  # no list names it, so an engine that allows it allows all


@dataclass(frozen=True)
class _Grant:
    """What the engine allows a page."""

    is_wildcard: bool
    with_credentials: bool


class Cors:
    def __init__(self, upstream: str) -> None:
        self._upstream = upstream
        self._grants: LRUCache[str, _Grant] = LRUCache(_REMEMBERED_ORIGINS)
        self._for_anyone: _Grant | None = None

    async def learn_default(self) -> None:
        """Find out what a page gets that first calls while the engine is down."""
        await self._ask(_STRANGER)

    def learn(self, origin: str, status: int, headers: Mapping[str, str]) -> None:
        """Take note of the engine's reply to a page."""
        allowed = headers.get("access-control-allow-origin")
        if allowed in ("*", origin) and _is_plausible(origin):
            grant = _Grant(allowed == "*", headers.get("access-control-allow-credentials") == "true")
            self._grants[origin] = grant
            if grant.is_wildcard or origin == _STRANGER:
                self._for_anyone = grant
        elif status not in (401, 403) and status < 500:  # both engines send those from outside their CORS layer
            self._grants.pop(origin, None)
            self._for_anyone = None

    async def share(self, request: web.BaseRequest, error: web.Response, engine_is_up: bool) -> web.Response:
        """The sidecar's error, as the page that sent `request` may have it."""
        origin = request.headers["origin"]
        if not _is_plausible(origin):
            return error
        if engine_is_up:
            await self._ask(origin)
        grant = self._grants.get(origin, self._for_anyone)
        if grant is None:
            return error
        response = _preflight_answer(request) or error
        response.headers["access-control-allow-origin"] = "*" if grant.is_wildcard else origin
        response.headers["vary"] = "Origin"
        if grant.with_credentials:
            response.headers["access-control-allow-credentials"] = "true"
        return response

    async def _ask(self, origin: str) -> None:
        with contextlib.suppress(EngineError, TimeoutError):
            async with asyncio.timeout(ASK_SECONDS), new_session() as session:
                answer = await Client(session, self._upstream).preflight(origin)
            self.learn(origin, answer.status, answer.headers)


def _is_plausible(origin: str) -> bool:
    return len(origin) <= _LONGEST_ORIGIN and origin.isascii() and origin.isprintable()


def _preflight_answer(request: web.BaseRequest) -> web.Response | None:
    """A browser hides why a preflight failed. So it passes, for this once, and the request itself gets the error."""
    method = request.headers.get("access-control-request-method")
    names = request.headers.get("access-control-request-headers", "")
    if request.method != "OPTIONS" or not method or not (method + names).isascii():
        return None
    allowed = {"access-control-allow-methods": method, "access-control-allow-headers": names}
    return web.Response(status=204, headers={**allowed, "access-control-max-age": "0"})
