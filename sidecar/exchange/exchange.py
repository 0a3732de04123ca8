"""The one attempt loop."""

import sys
from dataclasses import replace

from sidecar.apis.base import Api
from sidecar.apis.chat.errors import with_error_member
from sidecar.apis.native import NATIVE
from sidecar.engines.errors import Refusal, read_refusal
from sidecar.errors import EngineError, RequestError
from sidecar.exchange.arrival import Arrival
from sidecar.exchange.attempt import Attempt, Head, Purpose
from sidecar.exchange.counted_stream import CountedStream
from sidecar.exchange.counting import Count, next_count
from sidecar.exchange.fetching import AS_ASKED, Fetching, choose_fetching
from sidecar.exchange.generation import Generation, Refused
from sidecar.exchange.parsed import ParsedBody, ParsedReply, ParsedStream
from sidecar.exchange.passed import PassedBody, PassedStream
from sidecar.exchange.recovery import Recovery, choose_recovery
from sidecar.exchange.reply import ENDED_EARLY, ClientReply
from sidecar.formats import Start, Syntax
from sidecar.planner import Amendments, Plan, Reading, plan_attempt
from sidecar.planner.demands import NO_DEMANDS
from sidecar.planner.plan import Cause
from sidecar.reply.assembler import Assembler
from sidecar.reply.outcomes import Fault, outcome_of
from sidecar.reply.tally import TokenCounts, counts_in

DEFAULT_MAX_HELD = 16 * 2**20

_FIRST = Amendments()
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "abort")
_AS_THE_ENGINE_PARSED_IT = Reading(Syntax(None, None), Start.AFTER)


class Exchange:
    """What always holds:

    - At most two generations run. Rendering, counting, and a request that the engine refuses, generate nothing.
    - Nothing is returned for the client before `client_head` is set, and that is set once.
    - An attempt's bytes reach the reply only after the engine has accepted it: by a 200, and in a stream also by a
      first event that is no error. Until then it can be sent again, unseen by the client.
    """

    def __init__(
        self,
        plan: Plan,
        api: Api = NATIVE,
        *,
        max_held: int = DEFAULT_MAX_HELD,
        max_reply: int = sys.maxsize,
        recovers: bool = True,
    ) -> None:
        """`max_held` bounds the characters that a stream holds back for one call.

        `max_reply` bounds the text of a whole reply that is fetched as a stream. Without `recovers`, the client gets
        the first generation as it is, whatever it demanded.
        """
        self.api = api
        self.client_head: Head | None = None
        self._max_reply = max_reply
        self._max_held = max_held
        self._recovers = recovers
        self._asked_length = plan.retry.max_tokens if plan.retry else None
        self._first = self._generation = Generation(plan, _FIRST, Purpose.ANSWER, self._choose_fetching)
        self._count: Count | None = None
        self.attempts = 0
        """The requests for a generation that have been made, whether or not the engine took them."""
        self._recovery: Recovery | None = None
        self._reply: ClientReply | None = None
        self._notes: set[str] = set()
        self._next: Attempt | None = self._first.first_attempt()
        self._arrival = Arrival(Purpose.ANSWER)
        self._reading_into: ClientReply | None = None
        """The reply, while the attempt being read is one that it has to be fed."""

    @property
    def plan(self) -> Plan:
        """The plan of the first generation, as it was last sent."""
        return self._first.plan

    @property
    def abandon_attempt(self) -> bool:
        """Whether the driver should close the engine's connection, and end the attempt."""
        if self._reading_into is None:
            return self._arrival.refusal is not None
        return self._reading_into.stopped

    @property
    def reader(self) -> ClientReply | None:
        """Once the engine has accepted the attempt, its `feed` and `stopped` stand for `feed` and `abandon_attempt`."""
        return self._reading_into

    @property
    def delivered(self) -> bool:
        return self._reply is not None and self._reply.delivered

    @property
    def beats_when_idle(self) -> bool:
        """Whether the client needs heartbeats also while the engine is silent."""
        if self._reply is None:
            return self.api.translates
        return isinstance(self._reply, ParsedReply) and self._reply.encoder.beats_when_idle

    @property
    def outcome(self) -> str:
        return outcome_of(self._reply.faults if self._reply else [Fault.ENGINE_ERROR])

    @property
    def notes(self) -> set[str]:
        """Words from a small fixed set, for the log and the metrics."""
        notes = self._notes.union(self._first.notes, self._reply.notes if self._reply else ())
        if self._generation is not self._first:
            notes.update(self._generation.notes)
        return notes

    @property
    def usage(self) -> TokenCounts | None:
        usage = self._reply.usage() if self._reply else None
        return None if usage is None else counts_in(usage)

    @property
    def finish(self) -> str | None:
        """The first choice's reason, from a small fixed set."""
        reason = self._reply.finish_reason() if self._reply else None
        return reason if reason is None or reason in _FINISH_REASONS else "other"

    @property
    def refusal(self) -> Refusal | None:
        """The engine's error, if it never took the first generation."""
        refused = self._first.refused
        return refused.refusal if refused and not self._first.was_accepted else None

    def next_attempt(self) -> Attempt | None:
        attempt, self._next = self._next, None
        if attempt:
            self._arrival, self._reading_into = Arrival(attempt.purpose), None
            self.attempts += attempt.purpose.generates
        return attempt

    def engine_head(self, status: int, streamed: bool) -> None:
        arrival = self._arrival
        arrival.status = status
        arrival.streamed = streamed and status == 200 and arrival.purpose.generates

    def feed(self, data: bytes) -> bytes:
        if self._reading_into is not None:
            return self._reading_into.feed(data) + self._refuse_long_reply()
        self._arrival.add(data)
        if self._arrival.has_first_event and self._arrival.refusal is None:
            return self._accept() + self._refuse_long_reply()
        return b""

    def end_attempt(self, error: str | None = None) -> bytes:
        """`error` says how the connection broke. Raises EngineError for that, if the client has been sent nothing."""
        arrival = self._arrival
        if arrival.purpose is Purpose.COUNT and self._count:
            self._count.answered(arrival.take_bytes())
            return self._after_generation()
        if arrival.refusal is not None:
            return self._after_refusal(arrival.refusal)
        if error is not None and not self.delivered and not self.abandon_attempt:
            return self._after_break(error)
        if arrival.purpose is Purpose.RENDER:
            self._next = self._generation.after_rendering(arrival.take_bytes() if arrival.status == 200 else None)
            return b""
        if arrival.status != 200:
            return self._after_refusal(None)
        written = self._accept() if self._reading_into is None else b""
        if self._reading_into is not None and not self._reading_into.stopped:
            written += self._reading_into.end()
        return written + self._after_generation()

    def heartbeat(self) -> bytes:
        """The client has waited a while for a stream. It gets its head now, if the engine has sent one."""
        if self._first.fetching.folds:
            return b""
        if self.client_head is None and self._arrival.streamed:
            self.client_head = Head(200, streamed=True)
        if self.client_head is None or self.delivered:
            return b""
        if self._reply is None:
            return self.api.heartbeat(self.plan)
        return self._reply.heartbeat()

    def fail(self, refusal: Refusal) -> bytes:
        """End a stream with an error of the sidecar's own. It relies on none of the state that may be at fault."""
        reply = self._new_reply(streamed=True)
        return reply.fail(refusal) + reply.close()

    def close(self) -> bytes:
        """The reply's last bytes, once there is no next attempt. For one that is not streamed, that is all of it."""
        if self._reply is not None and self.client_head is None:
            return self._close_whole(self._reply)
        if self._reply is not None:
            return self._reply.close()
        refused = self._first.refused
        assert refused is not None
        status, body = refused.refusal.status, refused.body
        if self.api.translates:
            status, body = self.api.error_reply(refused.refusal)
        elif self.plan.reading:
            body = with_error_member(body)
        self.client_head = Head(status, streamed=False)
        return body

    def _choose_fetching(self, plan: Plan) -> Fetching:
        return choose_fetching(plan, self.api) if self._recovers else AS_ASKED

    def _close_whole(self, reply: ClientReply) -> bytes:
        if isinstance(reply, ParsedReply) and (failure := reply.failure or reply.assembler.failure):
            self._notes |= reply.assembler.notes()
            status, body = self.api.error_reply(failure)
        else:
            status, body = 200, reply.close()
        self.client_head = Head(status, streamed=False)
        return body

    def _refuse_long_reply(self) -> bytes:
        reply = self._reply
        if not self._first.fetching.folds or not isinstance(reply, ParsedReply):
            return b""
        if reply.assembler.bytes_received <= self._max_reply:
            return b""
        limit = f"{self._max_reply / 2**20:g} MB (--max-reply-mb)"
        return reply.fail(Refusal(502, f"the engine's reply is over the sidecar's limit of {limit}; ask for a stream"))

    def _accept(self) -> bytes:
        streamed, data = self._arrival.streamed, self._arrival.take_bytes()
        self._generation.was_accepted = True
        if self._recovery is None:
            return self._open_reply(streamed).feed(data)
        reading = self._generation.plan.reading
        assert isinstance(self._reply, ParsedReply) and reading is not None
        self._reading_into = self._reply
        return self._reply.begin_second(reading, self._recovery.indexes) + self._reply.feed(data)

    def _open_reply(self, streamed: bool) -> ClientReply:
        if streamed and not self._first.fetching.folds:  # a whole reply's status is open until its end
            self.client_head = Head(200, streamed)
        self._reply = self._reading_into = self._new_reply(streamed)
        return self._reply

    def _new_reply(self, streamed: bool) -> ClientReply:
        plan = self.plan
        if plan.reading is None and not self.api.translates:
            return PassedStream(plan) if streamed else PassedBody(plan)
        reading = plan.reading or _AS_THE_ENGINE_PARSED_IT
        retry = plan.retry
        if not self._recovers:
            reading, retry = replace(reading, demands=NO_DEMANDS), None
        if not streamed:
            return ParsedBody(self.api, plan, reading, retry=retry)
        fetching = self._first.fetching
        if fetching.folds:
            encoder, max_held = self.api.folding_encoder(plan, reading), self._max_reply
        else:
            encoder, max_held = self.api.encoder(plan, reading, streamed=True), self._max_held
        if fetching.counts:
            return CountedStream(encoder, reading, max_held, retry=retry, keeps_first=self.api.begins_with_usage)
        return ParsedStream(encoder, reading, max_held, retry=retry)

    def _after_refusal(self, in_first_event: Refusal | None) -> bytes:
        body = self._arrival.take_bytes()
        refusal = in_first_event or read_refusal(self._arrival.status, body)
        self._next = self._generation.after_refusal(Refused(refusal, body, in_stream=in_first_event is not None))
        if self._next is not None:
            return b""
        if self._recovery is not None:
            return self._give_up(refusal)
        refused = self._first.refused
        assert refused is not None
        if refused.in_stream and not self.api.translates:  # the client gets what the bare engine would have sent
            reply = self._open_reply(streamed=True)
            return reply.feed(refused.body) + reply.end()
        if self.client_head is not None:  # a heartbeat has begun a stream, so it is too late for a status
            return self._open_reply(streamed=True).fail(refused.refusal)
        return b""

    def _after_break(self, error: str) -> bytes:
        if self._recovery is not None and self._reading_into is None:
            return self._give_up(Refusal(502, error))
        if self.client_head is None and self._reply is None:
            raise EngineError(error)
        reply = self._reply or self._open_reply(streamed=True)
        return reply.fail(Refusal(502, error))

    def _after_generation(self) -> bytes:
        """Count what the engine left out of its usage, then recover what the reply lacks."""
        reply = self._reply
        if not isinstance(reply, ParsedReply) or self._begin_count(reply.assembler):
            return b""
        assembler = reply.assembler
        if not assembler.is_waiting:
            if self._recovery is not None and not assembler.has_recovered:
                self._notes.add("retry_failed")
            return b""
        if self._recovery is not None:
            return self._give_up(ENDED_EARLY)
        return self._begin_recovery(reply)

    def _begin_count(self, reply: Assembler) -> bool:
        """False if no figure is missing that the engine could give."""
        self._count = next_count(self._generation.plan, reply)
        if self._count:
            self._next = self._count.attempt
        return self._count is not None

    def _begin_recovery(self, reply: ParsedReply) -> bytes:
        shortfalls = reply.assembler.shortfalls()
        self._recovery = choose_recovery(shortfalls, self._length_for_both(reply, shortfalls[0].cause))
        if self._recovery is None:
            return reply.give_up()
        amendments = Amendments(self._recovery.second_try, without=self._first.amendments.without)
        self._notes.add(self._recovery.second_try.cause.value)
        assert self.plan.request is not None
        try:
            plan = plan_attempt(self.plan.request, amendments)
        except RequestError as error:
            return self._give_up(Refusal(error.status, str(error)))
        fetching = self._first.fetching if isinstance(reply, ParsedStream) else AS_ASKED
        self._generation = Generation(plan, amendments, Purpose.RECOVER, lambda _: fetching)
        self._next = self._generation.first_attempt()
        return b""

    def _length_for_both(self, reply: ParsedReply, cause: Cause) -> int | None:
        """What the request asked for, or what the context had left if that was less. Cutting a loop out frees some."""
        overflow = self._first.overflow
        if self._asked_length is None or overflow is None or overflow.context_tokens is None or cause is Cause.LOOP:
            return self._asked_length
        prompt_tokens = overflow.prompt_tokens or counts_in(reply.usage()).prompt or 0
        return min(self._asked_length, overflow.context_tokens - prompt_tokens)

    def _give_up(self, cause: Refusal) -> bytes:
        """The second generation did not run. If there was no room for it, the first has indeed reached its length."""
        assert isinstance(self._reply, ParsedReply)
        self._notes.add("retry_failed")
        if not cause.overflow:
            self._reply.assembler.fail_interrupted(_as_servers_error(cause))
        return self._reply.give_up()


def _as_servers_error(cause: Refusal) -> Refusal:
    """The second request was the sidecar's, so the client is not to blame for its refusal, and may try again."""
    status = cause.status if cause.status >= 500 or cause.status == 429 else 502
    return Refusal(status, f"the engine did not continue the reply after its reasoning was ended: {cause.message}")
