"""What cuts and keeps a stream's text takes short cuts, and must agree with the obvious way."""

import random
import re

from sidecar.reply.sse import EventBuffer, split_events
from sidecar.reply.transcript import TextLog


def some_bytes(chance):
    return b"".join(chance.choices([b"a", b"\n", b"\n\n", b"\r", b"\r\n"], k=chance.randrange(9)))


def test_events_are_parted_at_each_blank_line():
    chance = random.Random(0)
    for _ in range(2000):
        block = some_bytes(chance)
        assert split_events(block) == re.sub(rb"\r\n?", b"\n", block).split(b"\n\n")


def test_a_stream_is_cut_after_its_last_whole_event():
    chance = random.Random(0)
    for _ in range(500):
        buffer, pending = EventBuffer(), b""
        for data in (some_bytes(chance) for _ in range(4)):
            pending += data
            ends = [at for at in range(len(pending) + 1) if pending[:at].endswith((b"\n\n", b"\n\r\n", b"\r\r"))]
            end = max(ends, default=0)
            assert buffer.feed(data) == pending[:end]
            pending = pending[end:]


def test_looking_at_the_end_of_a_text_leaves_it_whole():
    chance, log, text = random.Random(0), TextLog(10**6), ""
    for number in range(1000):
        log.add(str(number))
        text += str(number)
        if chance.random() < 0.1:
            length = chance.randrange(1, 300)
            assert log.tail(length) == text[-length:]
    assert log.text() == text
