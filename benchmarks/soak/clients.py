"""The clients of a soak, which hold conversations and judge every reply."""

import asyncio
import math
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass

import aiohttp

from benchmarks.soak.apis import APIS, Conversation, StoredResponses
from benchmarks.soak.scenes import Heard, Plot, Scene

RIGHT, WRONG, UNEXPLAINED = "right", "wrong", "failed without cause"
LEAVING = 0.1
MOST_TURNS = 4
PATIENCE_SECONDS = 120
_USUAL_PLOTS = (Plot.ANSWER, Plot.CALL) * 4
_FAULTS_SHOWN = 5


@dataclass
class Answer:
    began: float
    status: int = 0
    body: bytes = b""
    complete: bool = False


class Clients:
    """The engine is down from `killed` until `back`. Only a request that overlaps that time may fail."""

    def __init__(self, session: aiohttp.ClientSession, end: float) -> None:
        self.killed = self.back = math.inf
        self.results: Counter[str] = Counter()
        self.right_by_api: Counter[str] = Counter()
        self.right_by_plot: Counter[str] = Counter()
        self.first_stored: str | None = None
        """The path of the first response that was stored, whose conversation's name is `first_key`."""
        self.first_key = ""
        self._session = session
        self._end = end

    async def converse(self, seed: int) -> None:
        chance = random.Random(seed)
        await asyncio.sleep(chance.uniform(0, 2))
        while time.monotonic() < self._end:
            conversation = chance.choice(APIS)(f"{chance.getrandbits(64):016x}")
            for turn in range(chance.randint(1, MOST_TURNS)):
                if time.monotonic() >= self._end or await self._take_turn(conversation, turn, chance) != RIGHT:
                    break

    async def has_dropped_first_stored(self) -> bool:
        if self.first_stored is None:
            return False
        return (await self._ask("GET", self.first_stored, self.first_key)).status == 404

    async def _take_turn(self, conversation: Conversation, turn: int, chance: random.Random) -> str:
        plot = chance.choice((*_USUAL_PLOTS, *conversation.plots))
        scene = Scene(plot, chance.randrange(20, 160), conversation.name, turn)
        stream, leaves = chance.random() < 0.7, chance.random() < LEAVING
        patience = chance.uniform(0.01, 3) if leaves else PATIENCE_SECONDS
        body = conversation.request(scene, stream)
        answer = await self._ask("POST", conversation.path, conversation.name, body, patience)

        heard = conversation.read(answer.body if stream or answer.complete else b"")
        result = self._judge(conversation, scene, answer, heard, stream=stream, leaves=leaves)
        if result == RIGHT and isinstance(conversation, StoredResponses):
            result = await self._read_back(conversation, heard)
        self.results[result] += 1
        api = f"{conversation.label}, {'streamed' if stream else 'whole'}"
        if result == RIGHT:
            self.right_by_api[api] += 1
            self.right_by_plot[plot.value] += 1
            conversation.remember(heard)
        elif result in (WRONG, UNEXPLAINED) and self.results[result] <= _FAULTS_SHOWN:
            print(
                f"{result}: {api}, {scene}, {answer.status}\n{heard!s:.2000}\n{answer.body[-300:]}\n", file=sys.stderr
            )
        if answer.status != 200:
            await asyncio.sleep(chance.uniform(0.2, 1))
        return result

    def _judge(
        self, conversation: Conversation, scene: Scene, answer: Answer, heard: Heard, *, stream: bool, leaves: bool
    ) -> str:
        is_delivered = answer.complete and answer.status == 200 and not heard.error
        is_whole = scene.is_whole_in(heard, conversation.is_watched(stream))
        if is_delivered and is_whole and heard.finish == conversation.finish_of(scene):
            return RIGHT
        if leaves and not answer.complete and scene.begins_with(heard):
            return "left on purpose"
        if not self._met_outage(answer):
            return WRONG if is_delivered or not scene.begins_with(heard) else UNEXPLAINED
        if not scene.may_have_begun_with(heard):
            return WRONG
        if is_delivered:
            return "first generation alone, as the second found no engine" if scene.needs_second else WRONG
        if not (answer.complete and heard.error):
            return UNEXPLAINED
        return "error event when the engine died" if answer.status == 200 else f"{answer.status} while it was down"

    async def _read_back(self, conversation: StoredResponses, heard: Heard) -> str:
        path = f"{conversation.path}/{heard.response['id']}"
        if self.first_stored is None:
            self.first_stored, self.first_key = path, conversation.name
        answer = await self._ask("GET", path, conversation.name)
        if answer.status == 200:
            return RIGHT if conversation.read(answer.body).response == heard.response else WRONG
        return f"{answer.status} while it was down" if self._met_outage(answer) else UNEXPLAINED

    def _met_outage(self, answer: Answer) -> bool:
        return answer.began <= self.back and time.monotonic() >= self.killed

    async def _ask(
        self, method: str, path: str, key: str, body: bytes | None = None, patience: float = PATIENCE_SECONDS
    ) -> Answer:
        """What arrived before the reply ended, the connection broke, or patience ran out and the client hung up."""
        answer, pieces = Answer(time.monotonic()), []
        headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}
        try:
            async with (
                asyncio.timeout(patience),
                self._session.request(method, path, data=body, headers=headers) as got,
            ):
                answer.status = got.status
                async for piece in got.content.iter_any():
                    pieces.append(piece)
            answer.complete = True
        except (TimeoutError, aiohttp.ClientError):
            pass
        answer.body = b"".join(pieces)
        return answer
