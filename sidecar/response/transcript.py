"""What one choice has generated so far, kept for a second try."""

_PIECES_IN_A_BLOCK = 256  # a token's own string takes fifteen times the memory of its text


class Transcript:
    """It keeps the reasoning, up to `most` characters, and only counts the rest."""

    def __init__(self, most: int) -> None:
        self.bytes_received = 0
        """No token is shorter than a byte, so this bounds the tokens from above."""
        self._room = most
        self._blocks: list[str] = []
        self._pieces: list[str] = []

    @property
    def reasoning(self) -> str:
        return "".join((*self._blocks, *self._pieces))

    def count(self, text: str) -> None:
        self.bytes_received += len(text.encode(errors="replace"))

    def add_reasoning(self, text: str) -> None:
        if self._room <= 0:
            return
        self._room -= len(text)
        self._pieces.append(text)
        if len(self._pieces) >= _PIECES_IN_A_BLOCK:
            self._blocks.append("".join(self._pieces))
            self._pieces.clear()
