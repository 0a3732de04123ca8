"""The small JSON calls that the probe and the doctor make."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp

from sidecar import jsonio
from sidecar.engines.engine import PROBE_TEXT
from sidecar.engines.errors import error_message
from sidecar.errors import EngineError, EngineGoneError, EngineLockedError, EngineTimeoutError
from sidecar.jsonio import Json, as_object, as_objects

_QUICK = 15.0  # seconds, for a route that does not wait for the model
_PATIENT = 600.0  # a probe may stand in a full queue, and an engine that is busy is not down
_LARGEST_ANSWER = 256 * 2**20

Listing = list[tuple[str, str, str]]
"""Each model's name, weights and owner. It shows a change cheaply: a new adapter, or another engine."""


@dataclass(frozen=True)
class Answer:
    status: int
    json: Json
    """Empty unless the body was a JSON object."""
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def choice(self) -> Json:
        return next(iter(as_objects(self.json.get("choices"))), {})

    @property
    def message(self) -> Json:
        return as_object(self.choice.get("message"))

    @property
    def error(self) -> str:
        """The engine's message, in either engine's shape; empty after a success."""
        if self.status == 200:
            return ""
        return error_message(self.json) or f"HTTP {self.status}"


class Client:
    def __init__(
        self, session: aiohttp.ClientSession, url: str, authorization: str | None = None, patience: float = _PATIENT
    ) -> None:
        self._session = session
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"Authorization": authorization} if authorization else {}
        self._patience = patience
        self.cards: list[Json] = []

    @property
    def roots(self) -> dict[str, str]:
        """Each served name and the weights behind it; an adapter's are its parent's."""
        own = {card["id"]: str(card.get("root") or card["id"]) for card in self.cards}
        return {card["id"]: own.get(str(card.get("parent")), own[card["id"]]) for card in self.cards}

    @property
    def listing(self) -> Listing:
        return [(card["id"], str(card.get("root")), str(card.get("owned_by"))) for card in self.cards]

    @property
    def model(self) -> str | None:
        return next(iter(self.roots), None)

    @property
    def context_length(self) -> int | None:
        length = self.cards[0].get("max_model_len") if self.cards else None
        return length if isinstance(length, int) else None

    def unwatched(self, headers: Mapping[str, str] | None = None, *, is_patient: bool = False) -> "Client":
        """A client of the same engine, for requests that are expected to fail. It also sends these `headers`.

        `is_patient`: one that does not fail may wait for the model.
        """
        client = Client(self._session, self._url, patience=self._patience if is_patient else _QUICK)
        client._headers = {**self._headers, **(headers or {})}
        client.cards = self.cards
        return client

    async def list_models(self) -> None:
        """Fill `cards`. This is also the test of whether the engine is there."""
        answer = await self._send("GET", "/v1/models", None, _QUICK)
        if answer.status in (401, 403):
            raise EngineLockedError("the engine wants an API key: set SIDECAR_UPSTREAM_API_KEY")
        if answer.status == 429 or answer.status >= 500:
            raise EngineError(f"the engine answers /v1/models with HTTP {answer.status}")
        self.cards = [card for card in as_objects(answer.json.get("data")) if isinstance(card.get("id"), str)]

    async def status_of(self, path: str, seconds: float) -> int:
        return (await self._send("GET", path, None, seconds)).status

    async def preflight(self, origin: str) -> Answer:
        """What a browser is told for a page from `origin`. Neither engine wants a key for it."""
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return await self._exchange("OPTIONS", "/v1/models", None, headers, _QUICK)

    async def get(self, path: str) -> Json | None:
        """None where the route is missing or refuses."""
        answer = await self._send("GET", path, None, self._patience)
        return answer.json if answer.status == 200 else None

    async def post(self, path: str, body: Json | bytes) -> Answer:
        data = body if isinstance(body, bytes) else jsonio.dumps(body)
        return await self._send("POST", path, data, self._patience)

    async def chat(self, fields: Json) -> Answer:
        """A one-token reply to a greeting."""
        answer = await self.post("/v1/chat/completions", self.greeting({"max_tokens": 1, "temperature": 0, **fields}))
        if answer.status in (429, 502, 503, 504):  # busy or still starting: a guess now would stay wrong
            raise EngineError(f"the engine answers a chat with HTTP {answer.status}")
        return answer

    def greeting(self, fields: Json) -> Json:
        model = {"model": self.model} if self.model else {}
        return {**model, "messages": [{"role": "user", "content": PROBE_TEXT}], **fields}

    async def _send(self, method: str, path: str, data: bytes | None, seconds: float) -> Answer:
        headers = dict(self._headers)
        if data:
            headers["Content-Type"] = "application/json"
        return await self._exchange(method, path, data, headers, seconds)

    async def _exchange(
        self, method: str, path: str, data: bytes | None, headers: Mapping[str, str], seconds: float
    ) -> Answer:
        timeout = aiohttp.ClientTimeout(total=seconds, ceil_threshold=math.inf)
        try:
            async with self._session.request(
                method, self._url + path, data=data, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                body = await _read(response)
        except TimeoutError:
            raise EngineTimeoutError(f"the engine did not answer {path} within {seconds:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise EngineGoneError(f"the engine cannot be reached: {error}") from None
        except aiohttp.ClientError as error:
            raise EngineError(f"the engine cannot be reached: {type(error).__name__}") from None
        return Answer(response.status, jsonio.object_in(body) or {}, body, response.headers)


class ProbeClient(Client):
    """The running sidecar's client. It notes a 5xx or a 429, after which a probe's facts are not to be trusted."""

    failed_route: str | None = None

    async def _send(self, method: str, path: str, data: bytes | None, seconds: float) -> Answer:
        waits_for_the_model = path.endswith("/completions")
        if not waits_for_the_model:
            seconds = min(seconds, _QUICK)
        answer = await super()._send(method, path, data, seconds)
        is_unimplemented = answer.status == 501
        if answer.status == 429 or (answer.status >= 500 and not is_unimplemented):
            self.failed_route = path
        return answer


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > _LARGEST_ANSWER:
            raise EngineError(f"the engine's answer is longer than {_LARGEST_ANSWER // 2**20} MB")
    return bytes(body)


def new_session() -> aiohttp.ClientSession:
    """Connections are not reused: both engines close idle ones, and a stale one would look like an outage."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True), cookie_jar=aiohttp.DummyCookieJar())


def bearer(api_key: str | None) -> str | None:
    return f"Bearer {api_key.strip()}" if api_key else None
