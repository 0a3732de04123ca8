"""What `sidecar.response` offered in its first release, made of today's parts. New code drives an `Exchange`."""

from abc import ABC, abstractmethod

from sidecar.apis.chat.errors import error_body, with_error_member
from sidecar.apis.models import list_models
from sidecar.apis.native import NATIVE
from sidecar.engines.errors import Refusal
from sidecar.exchange.parsed import ParsedBody, ParsedReply, ParsedStream
from sidecar.exchange.passed import PassedBody, PassedStream
from sidecar.exchange.recovery import choose_recovery
from sidecar.exchange.reply import ClientReply
from sidecar.request import Amendments, Plan, Reading, plan_attempt
from sidecar.request.plan import Cause, Retry
from sidecar.response.outcomes import Fault, outcome_of

__all__ = ["Rewriter", "error_body", "list_models", "rewriter_for"]


class Rewriter(ABC):
    """One a reply, fed each read from the engine."""

    def __init__(self) -> None:
        self.faults: set[str] = set()
        self.notes: set[str] = set()
        """Words from a small fixed set, for the metrics."""
        self.retry: bytes | None = None
        """Set by `end`: a body to send to the engine, followed by `resume` or `give_up`."""
        self.stopped = False
        """The reply has been ended from this side, and the engine's request can be closed."""

    @property
    def outcome(self) -> str:
        return outcome_of(self.faults)

    @abstractmethod
    def feed(self, data: bytes) -> bytes:
        """A stream gives whole events; any other reply gives nothing before its end."""

    @abstractmethod
    def end(self) -> bytes:
        """The engine's body has ended in good order."""

    def broken(self, reason: str) -> bytes:
        """The engine broke off. A stream gives the text that it held, then an error event."""
        self.faults.add(Fault.ENGINE_ERROR)
        return b""

    def resume(self) -> None:
        """The engine has accepted `retry`; its reply will be fed next."""
        self.retry = None

    def give_up(self) -> bytes:
        """The engine has not accepted `retry`. Returns the end of the first reply."""
        self.retry = None
        return b""


def rewriter_for(plan: Plan, status: int, event_stream: bool, max_held: int = 16 * 2**20) -> Rewriter:
    """`max_held` bounds the characters that a stream holds back for one call."""
    if status != 200:
        return _ErrorRewriter(plan, status)
    retry = None
    if plan.retry and plan.request:  # the others need more than one body sent to the chat route
        retry = Retry(plan.retry.max_tokens, plan.retry.causes & {Cause.MISSING_CALL})
    reply: ClientReply
    if plan.reading is None:
        reply = PassedStream(plan) if event_stream else PassedBody(plan)
    elif event_stream:
        reply = ParsedStream(NATIVE.encoder(plan, plan.reading, True), plan.reading, max_held, retry=retry)
    else:
        reply = ParsedBody(NATIVE, plan, plan.reading, retry=retry)
    return _ReplyRewriter(plan, reply, event_stream)


class _ErrorRewriter(Rewriter):
    def __init__(self, plan: Plan, status: int) -> None:
        super().__init__()
        self._is_error = status >= 400
        self._is_parsed_chat = plan.reading is not None
        self._parts: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        self._parts.append(data)
        return b""

    def end(self) -> bytes:
        body = b"".join(self._parts)
        if not self._is_error:
            return body
        self.faults.add(Fault.ENGINE_ERROR)
        return with_error_member(body) if self._is_parsed_chat else body


class _ReplyRewriter(Rewriter):
    def __init__(self, plan: Plan, reply: ClientReply, streamed: bool) -> None:
        super().__init__()
        self.notes = reply.notes
        self._plan = plan
        self._reply = reply
        self._streamed = streamed
        self._second: tuple[Reading, tuple[int, ...]] | None = None
        self._unsent = b""

    def feed(self, data: bytes) -> bytes:
        written, self._unsent = self._unsent + self._reply.feed(data), b""
        if self._reply.stopped or self._reply.delivered:
            written += self._close()
        return written

    def end(self) -> bytes:
        reply = self._reply
        written = b"" if reply.stopped else reply.end()
        if isinstance(reply, ParsedReply) and reply.assembler.is_waiting:
            if self._second is None and self._prepare_retry(reply):
                return written
            written += reply.give_up()
        return written + self._close()

    def broken(self, reason: str) -> bytes:
        if not self._streamed:
            return super().broken(reason)
        return self._reply.fail(Refusal(502, reason)) + self._close()

    def resume(self) -> None:
        super().resume()
        assert isinstance(self._reply, ParsedReply) and self._second is not None
        self._unsent = self._reply.begin_second(*self._second)

    def give_up(self) -> bytes:
        if self.retry is None:
            return b""
        assert isinstance(self._reply, ParsedReply)
        self.retry = None
        self.notes.add("retry_failed")
        return self._reply.give_up() + self._close()

    def _prepare_retry(self, reply: ParsedReply) -> bool:
        assert self._plan.retry is not None and self._plan.request is not None
        recovery = choose_recovery(reply.assembler.shortfalls(), self._plan.retry.max_tokens)
        if recovery is None:
            return False
        second = plan_attempt(self._plan.request, Amendments(recovery.second_try))
        assert second.reading is not None
        self.retry, self._second = second.body, (second.reading, recovery.indexes)
        self.notes.add("retried")
        return True

    def _close(self) -> bytes:
        written = self._reply.close()
        self.stopped = self._reply.stopped
        self.faults.update(self._reply.faults)
        return written
