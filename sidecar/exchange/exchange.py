"""What a driver sees of one request. It runs the script, and says how the request went."""

import sys
from collections.abc import Collection

from sidecar.apis.base import Api
from sidecar.apis.chat.errors import with_error_member
from sidecar.apis.native import NATIVE
from sidecar.engines import Refusal
from sidecar.exchange.attempt import Arrival, Attempt, Head, Purpose
from sidecar.exchange.details import DetailsWriter
from sidecar.exchange.parsed import ParsedReply
from sidecar.exchange.recorder import TurnHook
from sidecar.exchange.reply import ClientReply
from sidecar.exchange.script import Script
from sidecar.planner import Plan
from sidecar.reply.outcomes import Fault, outcome_of
from sidecar.reply.tally import TokenCounts, counts_in

DEFAULT_MAX_HELD = 16 * 2**20

_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "abort")


class Exchange:
    """What always holds:

    - At most two generations run for a choice. Rendering, counting and a refused request generate nothing.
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
        on_turn: TurnHook | None = None,
        earlier_notes: Collection[str] = (),
    ) -> None:
        """`max_held` bounds the characters that a stream holds back for one call.

        `max_reply` bounds the text of a whole reply that is fetched as a stream. Without `recovers`, the client gets
        the first generation as it is, whatever it demanded. `earlier_notes` are for the details, if it asks for those.
        """
        self.api = api
        self.attempts = 0
        """The requests for a generation that have been made, whether or not the engine took them."""
        self._script = Script(plan, api, max_held=max_held, max_reply=max_reply, recovers=recovers, on_turn=on_turn)
        self._details: DetailsWriter | None = None
        if recorder := self._script.recorder:
            self._details = DetailsWriter(plan, recorder, hides_reasoning=api.omits_thinking)
        self._earlier_notes = earlier_notes
        self._steps = self._script.run()
        self._next: Attempt | None = None
        self._arrival = Arrival(Purpose.ANSWER)
        self._reader: ClientReply | None = None
        self._obey(next(self._steps))

    @property
    def plan(self) -> Plan:
        """The plan of the first generation, as it was last sent."""
        return self._script.first.plan

    @property
    def client_head(self) -> Head | None:
        return self._script.client_head

    @property
    def abandon_attempt(self) -> bool:
        """Whether the driver should close the engine's connection, and end the attempt."""
        if self._reader is None:
            return self._arrival.refusal is not None
        return self._reader.stopped

    @property
    def reader(self) -> ClientReply | None:
        """Once the engine has accepted a stream, its `feed` and `stopped` stand for `feed` and `abandon_attempt`."""
        return None if self._details else self._reader

    @property
    def delivered(self) -> bool:
        reply = self._script.reply
        return reply is not None and reply.delivered

    @property
    def beats_when_idle(self) -> bool:
        """Whether the client needs heartbeats also while the engine is silent."""
        reply = self._script.reply
        return reply is None or (isinstance(reply, ParsedReply) and reply.encoder.beats_when_idle)

    @property
    def outcome(self) -> str:
        reply = self._script.reply
        return outcome_of(reply.faults if reply else [Fault.ENGINE_ERROR])

    @property
    def notes(self) -> set[str]:
        """Words from a small fixed set, for the log and the metrics."""
        script = self._script
        return {note for part in (script.first, *script.seconds, script.reply) if part for note in part.notes}

    @property
    def usage(self) -> TokenCounts | None:
        reply = self._script.reply
        usage = reply.usage() if reply else None
        return None if usage is None else counts_in(usage)

    @property
    def recovery_tokens(self) -> int | None:
        """The completion tokens of the second generations. None if none was asked for."""
        reply = self._script.reply
        if not self._script.seconds or not isinstance(reply, ParsedReply):
            return None
        return counts_in(reply.assembler.second_usage()).completion or 0

    @property
    def finish(self) -> str | None:
        """The first choice's reason, from a small fixed set."""
        reply = self._script.reply
        reason = reply.finish_reason() if reply else None
        return reason if reason is None or reason in _FINISH_REASONS else "other"

    @property
    def refusal(self) -> Refusal | None:
        """The engine's error, if it never took the first generation."""
        refused = self._script.first.refused
        return refused.refusal if refused else None

    def next_attempt(self) -> Attempt | None:
        attempt, self._next = self._next, None
        if attempt:
            self._arrival, self._reader = Arrival(attempt.purpose), None
            self.attempts += attempt.purpose.generates
        return attempt

    def engine_head(self, status: int, streamed: bool) -> None:
        arrival = self._arrival
        arrival.status = status
        arrival.streamed = streamed and status == 200 and arrival.purpose.generates

    def feed(self, data: bytes) -> bytes:
        if self._reader is not None:
            if self._script.recorder:
                self._script.recorder.feed(data)
            return self._for_client(self._reader.feed(data) + self._script.refuse_long_reply())
        self._arrival.add(data)
        if self._arrival.has_first_event and self._arrival.refusal is None:
            return self._for_client(self._resume() + self._script.refuse_long_reply())
        return b""

    def end_attempt(self, error: str | None = None) -> bytes:
        """`error` says how the connection broke. Raises EngineError for that, if the client has been sent nothing."""
        self._arrival.end(error)
        return self._for_client(self._resume())

    def begin_stream(self) -> None:
        """The client of a stream cannot wait longer for its head. From here on an error is an event, not a status."""
        self._script.client_head = Head(200, streamed=True)

    def heartbeat(self) -> bytes:
        """The client has waited a while for a stream. It gets its head now, if the engine has sent one."""
        script = self._script
        if script.first.fetching.fetches_as_stream:
            return b""
        if script.client_head is None and self._arrival.streamed:
            self.begin_stream()
        if script.client_head is None or self.delivered:
            return b""
        if script.reply is None:
            return self.api.heartbeat(self.plan)
        return self._for_client(script.reply.heartbeat())

    def fail(self, refusal: Refusal) -> bytes:
        """End a stream with an error of the sidecar's own. It relies on none of the state that may be at fault."""
        reply = self._script.new_reply(streamed=True)
        held = self._details.release() if self._details else b""
        return held + reply.fail(refusal) + reply.close()

    def close(self) -> bytes:
        """The reply's last bytes, once there is no next attempt. For one that is not streamed, that is all of it."""
        reply = self._script.reply
        if reply is not None and self.client_head is not None:
            last_bytes = reply.close()
            if self._details is None:
                return last_bytes
            return self._details.end_stream(last_bytes, reply, {*self._earlier_notes, *self.notes})
        status, body = self._engines_error() if reply is None else self._whole(reply)
        self._script.client_head = Head(status, streamed=False)
        if self._details is None:
            return body
        return self._details.end_whole(body, reply, {*self._earlier_notes, *self.notes})

    def _for_client(self, events: bytes) -> bytes:
        return self._details.pass_on(events) if self._details else events

    def _resume(self) -> bytes:
        """Run the script up to its next command. Returns what it wrote for the client on the way."""
        try:  # noqa: SIM105, since `suppress` costs more than the step
            self._obey(self._steps.send(self._arrival))
        except StopIteration:
            pass
        written, self._script.output = self._script.output, b""
        return written

    def _obey(self, command: Attempt | ClientReply) -> None:
        if isinstance(command, Attempt):
            self._next = command
        else:
            self._reader = command

    def _engines_error(self) -> tuple[int, bytes]:
        refused = self._script.first.refused
        assert refused is not None and refused.refusal is not None
        if self.api.translates:
            return self.api.error_reply(refused.refusal)
        return refused.refusal.status, with_error_member(refused.body) if self.plan.parse_options else refused.body

    def _whole(self, reply: ClientReply) -> tuple[int, bytes]:
        if isinstance(reply, ParsedReply) and (failure := reply.failure or reply.assembler.failure):
            reply.notes |= reply.assembler.notes()
            return self.api.error_reply(failure)
        return 200, reply.close()
