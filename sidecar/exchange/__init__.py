"""One request's attempts at the engine, and the reply that comes of them. No I/O: a driver carries the bytes.

    while attempt := exchange.next_attempt():
        send attempt.body to attempt.path
        exchange.engine_head(status, streamed)
        for each read, until exchange.abandon_attempt:
            write exchange.feed(data)
        write exchange.end_attempt(error)
    write exchange.close()

`client_head` is set by the time that there is anything to write. `serve`, `doctor` and the tests all drive it so.
"""

from sidecar.exchange.attempt import Attempt, Head, Purpose
from sidecar.exchange.exchange import Exchange
from sidecar.exchange.reply import ClientReply

__all__ = ["Attempt", "ClientReply", "Exchange", "Head", "Purpose"]
