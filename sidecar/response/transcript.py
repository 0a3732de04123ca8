"""What one choice has generated so far: for a second try to go on from, and to be counted."""

from sidecar.formats import Content, Reasoning
from sidecar.response.events import ChoiceEvent, TextKind

_PIECES_IN_A_BLOCK = 256  # a token's own string takes fifteen times the memory of its text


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
        return "".join(self._blocks[start:])[-length:]


class Transcript:
    """The fast path only appends to `plain`. The other members are right once `catch_up` has emptied that."""

    __slots__ = ("answer", "bytes_received", "chunks", "plain", "plain_kind", "reasoning", "reasoning_chunks")

    def __init__(self, most: int) -> None:
        self.reasoning = TextLog(most)
        self.answer = TextLog(most)
        self.chunks = 0
        """Those with text. An engine sends one a token, unless it is busy or drafts several at once."""
        self.reasoning_chunks = 0
        """Up to the end of the reasoning, with its markers."""
        self.bytes_received = 0
        """No token is shorter than a byte, so this bounds the tokens from above."""
        self.plain: list[str] = []
        self.plain_kind: TextKind = Content

    @classmethod
    def of_whole(cls, text: str, events: list[ChoiceEvent]) -> "Transcript":
        """Enough to count a reply that came in one piece."""
        transcript = cls(len(text))
        transcript.add_chunk(text, in_reasoning=False)
        transcript.add_event(events[0])  # only the first can be reasoning
        return transcript

    def catch_up(self) -> None:
        if not self.plain:
            return
        text = "".join(self.plain)
        self.chunks += len(self.plain)
        self.plain.clear()
        self.bytes_received += len(text.encode(errors="replace"))
        self.add_event(self.plain_kind(text))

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
