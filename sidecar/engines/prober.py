"""The questions that each engine answers in its own way. `probe` asks them in order."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from sidecar.engines.engine import PROBE_TEXT, Engine, Product
from sidecar.engines.spelling import thinking_kwargs
from sidecar.jsonio import Json

if TYPE_CHECKING:  # it brings in aiohttp, which the commands that only assume an engine do without
    from sidecar.engines.client import Client

_LONGEST_ENDING = 4  # further back, the tokens may be the message's own


@dataclass(frozen=True)
class Greetings:
    """One short chat as the template renders it, by thinking mode. Empty where the engine cannot say."""

    tokens: dict[str, list[int]] = field(default_factory=dict)
    prompts: dict[str, str] = field(default_factory=dict)
    takes_mode_word: bool = True

    @property
    def endings(self) -> dict[tuple[int, ...], str]:
        """See `Engine.endings`. A line break alone is no ending, since any text may end with one."""
        on, off = self.tokens.get("on", []), self.tokens.get("off", [])
        shortest = 2 if any(prompt[-1:].isspace() for prompt in self.prompts.values()) else 1
        for length in range(shortest, _LONGEST_ENDING + 1):
            if on[-length:] != off[-length:]:
                return {tuple(on[-length:]): "on", tuple(off[-length:]): "off"}
        return {}


class Prober(ABC):
    product: ClassVar[Product]
    tokenize_route: ClassVar[str]

    def __init__(self, client: "Client") -> None:
        self.client = client

    @abstractmethod
    async def recognises(self) -> bool:
        """Whether this engine is there, for a server whose list of models does not name it as their owner."""

    @abstractmethod
    async def first_facts(self) -> Engine:
        """What the frontend shows without the model, so that a full queue cannot delay it."""

    async def complete(self, engine: Engine) -> Engine:
        """Adds what only a generation shows. Each such request waits its turn in the engine's queue."""
        return engine

    @abstractmethod
    async def detokenize(self, tokens: list[int]) -> str | None:
        """The text of these tokens, special ones included."""

    async def render(self, chat: Json) -> str | None:
        """The prompt that a chat becomes."""
        tokens = await self._tokenize(chat)
        return await self.detokenize(tokens) if tokens else None

    async def render_sample(self, members: Json) -> str | None:
        """A template that fails on a sample can make the engine answer 500, which is then no sign of a sick engine."""
        return await type(self)(self.client.unwatched()).render(self.client.greeting(members))

    async def tokenize_text(self, text: str) -> list[int]:
        return await self._tokenize({"model": self.client.model, "prompt": text, "add_special_tokens": False})

    async def greetings(self) -> Greetings:
        for with_mode_word in (True, False):
            if tokens := await self._tokenized_greetings(with_mode_word):
                prompts = {mode: await self.detokenize(ids) or "" for mode, ids in tokens.items()}
                are_whole = all(PROBE_TEXT in prompt for prompt in prompts.values())
                return Greetings(tokens, prompts if are_whole else {}, with_mode_word)
        return Greetings()

    async def _tokenized_greetings(self, with_mode_word: bool) -> dict[str, list[int]]:
        tokens = {}
        for mode in ("unasked", "on", "off"):
            tokens[mode] = await self._tokenize(self.client.greeting(thinking_fields(mode, with_mode_word)))
            if not tokens[mode]:
                return {}
        return tokens

    async def _tokenize(self, request: Json) -> list[int]:
        tokens = (await self.client.post(self.tokenize_route, request)).json.get("tokens")
        return tokens if isinstance(tokens, list) else []


def thinking_fields(mode: str, with_mode_word: bool) -> Json:
    """A request's members for a thinking mode, or for "unasked"."""
    if mode == "unasked":
        return {}
    return {"chat_template_kwargs": thinking_kwargs(mode, with_mode_word=with_mode_word)}
