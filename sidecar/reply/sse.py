"""Server-sent events, arriving in reads that may end anywhere."""

DONE = b"data: [DONE]\n\n"
EVENT_END = b"\n\n"
_ENDINGS = (b"\n\n", b"\n\r\n", b"\r\r")


class EventBuffer:
    """Cuts a stream after its last whole event. Each byte is searched once, however long an event is."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        pending = self.pending
        if not pending and data.endswith(b"\n\n"):
            return data
        start, end = max(len(pending) - 2, 0), 0
        pending += data
        for ending in _ENDINGS:
            if (position := pending.rfind(ending, start)) >= 0:
                start, end = position, max(end, position + len(ending))
        whole = bytes(pending[:end])
        del pending[:end]
        return whole

    def rest(self) -> bytes:
        """What came after the last whole event."""
        rest, self.pending = bytes(self.pending), bytearray()
        return rest


def split_events(block: bytes) -> list[bytes]:
    """The events in a block, with plain line feeds inside them and none at their ends; some may be empty."""
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = block.split(b"\n")  # a search for one byte is twice as quick as one for two
    has_one_line_events = len(lines) % 2 and not any(lines[1::2])
    return lines[::2] if has_one_line_events else block.split(EVENT_END)


def take_data(event: bytes) -> tuple[bytes, bytes | None]:
    """An event's other lines (comments, its name and id), each with its line feed, and its data."""
    if event.startswith(b"data: ") and b"\n" not in event:
        return b"", event[6:]
    lines = [line for line in event.split(b"\n") if line]
    data = [line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")]
    others = b"".join(line + b"\n" for line in lines if not line.startswith(b"data:"))
    return others, b"\n".join(data) if data else None


def data_event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"
