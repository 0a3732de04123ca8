"""What one choice has generated so far: for a second try to go on from, and to be counted."""

from sidecar import jsonio
from sidecar.formats import Call, CallArguments, CallStart, Content, Reasoning
from sidecar.jsonio import Json
from sidecar.reply.events import ChoiceEvent, TextKind

_PIECES_IN_A_BLOCK = 256  # a token's own string takes fifteen times the memory of its text
_PROMPT_DETAILS = "prompt_tokens_details"


class TextLog:
    """Keeps the first `most` characters that it is given."""

    __slots__ = ("_blocks", "_most", "_pieces", "length")

    def __init__(self, most: int) -> None:
        self.length = 0
        self._most = most
        self._blocks: list[str] = []
        self._pieces: list[str] = []

    def add(self, text: str) -> None:
        text = text[: self._most - self.length]
        if not text:
            return
        self.length += len(text)
        self._pieces.append(text)
        if len(self._pieces) >= _PIECES_IN_A_BLOCK:
            self._blocks.append("".join(self._pieces))
            self._pieces.clear()

    def text(self) -> str:
        return "".join((*self._blocks, *self._pieces))

    def tail(self, length: int) -> str:
        """The last characters, at a cost that does not grow with the rest."""
        self._blocks.append("".join(self._pieces))
        self._pieces.clear()
        start, held = len(self._blocks), 0
        while start > 0 and held < length:
            start -= 1
            held += len(self._blocks[start])
        joined = "".join(self._blocks[start:])
        self._blocks[start:] = joined[:-length], joined[-length:]  # so that the next look has few to join
        return self._blocks[-1]


class RunningCounts:
    """The usages that came with a stream's chunks. They stay JSON text until one is needed."""

    __slots__ = ("_first", "_last")

    def __init__(self) -> None:
        self._first = self._last = b""

    def report(self, usage: bytes) -> None:
        self._first = self._first or usage
        self._last = usage

    @property
    def completion_tokens(self) -> int | None:
        counted = (self.usage() or {}).get("completion_tokens")
        return counted if isinstance(counted, int) else None

    def usage(self) -> Json | None:
        """vLLM gives the prompt's details in the first chunk alone."""
        last = jsonio.object_in(self._last) if self._last else None
        if last is None:
            return None
        details = (jsonio.object_in(self._first) or {}).get(_PROMPT_DETAILS)
        return {**last, _PROMPT_DETAILS: details} if details and not last.get(_PROMPT_DETAILS) else last


class Transcript:
    """The fast path only appends to `plain`. The other members are right once `catch_up` has emptied that."""

    __slots__ = (
        "answer",
        "bytes_received",
        "calls",
        "chunks",
        "plain",
        "plain_kind",
        "reasoning",
        "reasoning_chunks",
        "running",
    )

    def __init__(self, most: int) -> None:
        self.reasoning = TextLog(most)
        self.answer = TextLog(most)
        self.calls = TextLog(most)
        """Their names and arguments."""
        self.running = RunningCounts()
        self.chunks = 0
        """Those with text. An engine sends one a token, unless it is busy or drafts several at once."""
        self.reasoning_chunks = 0
        """Up to the end of the reasoning, with its markers."""
        self.bytes_received = 0
        """No token is shorter than a byte, so this bounds the tokens from above."""
        self.plain: list[str] = []
        self.plain_kind: TextKind = Content

    @property
    def tokens(self) -> int:
        """The engine's count so far. Where it gives none, the chunks, which are never more."""
        counted = self.running.completion_tokens
        return self.chunks + len(self.plain) if counted is None else counted

    def catch_up(self) -> None:
        if self.plain:
            self.add_event(self.plain_kind(self.take_plain()))

    def take_plain(self) -> str:
        text = "".join(self.plain)
        self.chunks += len(self.plain)
        self.plain.clear()
        self.bytes_received += len(text.encode(errors="replace"))
        return text

    def add_chunk(self, text: str, *, in_reasoning: bool) -> None:
        """`text` is raw. `in_reasoning`: the model was reasoning when it began."""
        self.chunks += 1
        self.bytes_received += len(text.encode(errors="replace"))
        if in_reasoning:
            self.reasoning_chunks = self.chunks

    def add_event(self, event: ChoiceEvent) -> None:
        if isinstance(event, Reasoning):
            self.reasoning.add(event.text)
            self.reasoning_chunks = self.chunks
        elif isinstance(event, Content):
            self.answer.add(event.text)
        elif isinstance(event, Call):
            self.calls.add(event.name + event.arguments)
        elif isinstance(event, CallStart):
            self.calls.add(event.name)
        elif isinstance(event, CallArguments):
            self.calls.add(event.text)
