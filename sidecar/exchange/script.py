"""The script of one request's attempts: generate, count, and recover what the reply lacks."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from sidecar.apis.base import Api
from sidecar.engines import Refusal
from sidecar.errors import EngineError, RequestError
from sidecar.exchange.attempt import Arrival, Head, Purpose, Steps
from sidecar.exchange.counting import count_missing_tokens
from sidecar.exchange.details import Recorder
from sidecar.exchange.fetching import AS_ASKED, choose_fetching, look_up_unstreamed
from sidecar.exchange.generation import Generation
from sidecar.exchange.parsed import NOT_A_CHAT, ParsedReply
from sidecar.exchange.passed import PassedReply
from sidecar.exchange.recorder import TurnHook, TurnRecorder
from sidecar.exchange.reply import ENDED_EARLY, ClientReply
from sidecar.formats import Start, Syntax
from sidecar.planner import Amendments, ParseOptions, Plan, plan_attempt
from sidecar.planner.demands import NO_DEMANDS
from sidecar.planner.plan import SecondTry
from sidecar.recovery import Prompt, Recovery
from sidecar.reply.assembler import Assembler
from sidecar.reply.client_choice import Shortfall
from sidecar.reply.decoder import CountedStreamDecoder, Decoder, StreamDecoder, WholeDecoder
from sidecar.reply.tally import counts_in

_FIRST = Amendments()
_AS_THE_ENGINE_PARSED_IT = ParseOptions(Syntax(None, None), Start.AFTER)


class Script:
    """`run` is the sequence. The public attributes are what it has made so far, for the Exchange to report."""

    def __init__(
        self, plan: Plan, api: Api, *, max_held: int, max_reply: int, recovers: bool, on_turn: TurnHook | None
    ) -> None:
        self.first = Generation(
            plan, _FIRST, Purpose.ANSWER, lambda sent: choose_fetching(sent, api) if recovers else AS_ASKED
        )
        self.seconds: list[Generation] = []
        """One for each group of choices that lack the same."""
        self.reply: ClientReply | None = None
        self.client_head: Head | None = None
        self.output = b""
        """For the client. The Exchange takes it whenever the script pauses."""
        self.recorder = Recorder(max_reply) if plan.details else None
        """Is given each generation's bytes, as the reply is."""
        self._api = api
        self._max_held = max_held
        self._max_reply = max_reply
        self._recovers = recovers
        self._on_turn = on_turn
        self._asked_length = plan.retry.max_tokens if plan.retry else None

    def run(self) -> Steps[None]:
        arrival = yield from self.first.start()
        if arrival.refusal is not None:
            self._pass_on_refusal()
            return
        if arrival.error is not None:
            self._pass_on_break(arrival.error)
            return
        reply = self._open_reply(arrival.streamed)
        ended_well = yield from self._read(self.first, arrival, reply)
        if not ended_well or not isinstance(reply, ParsedReply):
            return
        yield from count_missing_tokens(self.first.plan, reply.assembler)
        while ended_well and reply.assembler.is_waiting and reply.failure is None:
            ended_well = yield from self._recover(reply, _alike(reply.assembler.shortfalls()))
        if self.first.fetching.fetches_as_stream and not self._api.translates and reply.failure is None:
            reply.add_members((yield from look_up_unstreamed(self.first.plan)))

    def _recover(self, reply: ParsedReply, shortfalls: list[Shortfall]) -> Steps[bool]:
        """Leaves none of these choices waiting. False if their second generation broke off."""
        retried = [shortfall.index for shortfall in shortfalls]
        second_try = _second_try(shortfalls, self._length_for_both(reply, shortfalls[0].recovery))
        if second_try is None:
            self.output += reply.give_up(retried)
            return True
        reply.notes.add(second_try.recovery.note)
        try:
            second = self._plan_second(second_try, reply)
        except RequestError as error:
            self._give_up(reply, Refusal(error.status, str(error)))
            return True
        self.seconds.append(second)
        arrival = yield from second.start()
        if arrival.refusal is not None or arrival.error is not None:
            self._give_up(reply, arrival.refusal or Refusal(502, str(arrival.error)))
            return True
        assert second.plan.parse_options is not None
        self.output += reply.begin_second(second.plan.parse_options, retried)
        ended_well = yield from self._read(second, arrival, reply, retried)
        if not ended_well:
            return False
        yield from count_missing_tokens(second.plan, reply.assembler)
        choices = [reply.assembler.choices[index] for index in retried]
        if any(choice.waiting for choice in choices):
            self._give_up(reply, ENDED_EARLY)
        elif not any(choice.has_recovered for choice in choices):
            reply.notes.add("retry_failed")
        return True

    def _read(
        self, generation: Generation, arrival: Arrival, reply: ClientReply, retried: Sequence[int] = ()
    ) -> Steps[bool]:
        """Feed the reply a generation that the engine has accepted. False if that broke off."""
        body = arrival.take_body()
        if self.recorder:
            self.recorder.begin(generation.plan, arrival.streamed, retried)
            self.recorder.feed(body)
        self.output += reply.feed(body)
        if not arrival.has_ended:
            yield reply
        if self.recorder:
            self.recorder.end()
        if reply.stopped:
            return True
        if arrival.error is not None and not reply.delivered:
            self.output += reply.fail(Refusal(502, arrival.error))
            return False
        self.output += reply.end()
        if self._api.translates and isinstance(reply, ParsedReply) and reply.unreadable is not None:
            raise EngineError(NOT_A_CHAT.message)
        return True

    def new_reply(self, streamed: bool) -> ClientReply:
        api, plan, fetching = self._api, self.first.plan, self.first.fetching
        decoder: Decoder = StreamDecoder() if streamed else WholeDecoder()
        if plan.parse_options is None and not api.translates:
            return PassedReply(decoder, plan)
        parse_options, retry = plan.parse_options or _AS_THE_ENGINE_PARSED_IT, plan.retry
        if not self._recovers:
            parse_options, retry = replace(parse_options, demands=NO_DEMANDS), None
        if not streamed:
            encoder, max_held = api.encoder(plan, parse_options, streamed=False), sys.maxsize  # it is in memory already
        elif fetching.fetches_as_stream:
            encoder, max_held = api.folding_encoder(plan, parse_options), self._max_reply
        else:
            encoder, max_held = api.encoder(plan, parse_options, streamed=True), self._max_held
        assembler = Assembler(parse_options, max_held, retry, encoder.passes_calls)
        if streamed and fetching.counts:
            decoder = CountedStreamDecoder(assembler, keeps_first=api.begins_with_usage)
        if self._on_turn is not None:
            encoder = TurnRecorder(encoder, self._on_turn)
        return ParsedReply(decoder, assembler, encoder)

    def refuse_long_reply(self) -> bytes:
        """After each read. A whole reply that is fetched as a stream keeps to the limit on whole replies."""
        reply = self.reply
        if not self.first.fetching.fetches_as_stream or not isinstance(reply, ParsedReply):
            return b""
        if reply.assembler.bytes_received <= self._max_reply:
            return b""
        limit = f"{self._max_reply / 2**20:g} MB (--max-reply-mb)"
        return reply.fail(Refusal(502, f"the engine's reply is over the sidecar's limit of {limit}; ask for a stream"))

    def _open_reply(self, streamed: bool) -> ClientReply:
        if streamed and not self.first.fetching.fetches_as_stream:  # a whole reply's status is open until its end
            self.client_head = Head(200, streamed)
        self.reply = self.new_reply(streamed)
        return self.reply

    def _pass_on_refusal(self) -> None:
        """In a stream, where it has to be. Otherwise there is no reply, and the Exchange closes with the error."""
        refused = self.first.refused
        assert refused is not None and refused.refusal is not None
        if refused.streamed and not self._api.translates:  # the client gets what the bare engine would have sent
            reply = self._open_reply(streamed=True)
            self.output += reply.feed(refused.body) + reply.end()
        elif self.client_head is not None:  # a heartbeat has begun a stream, so it is too late for a status
            self.output += self._open_reply(streamed=True).fail(refused.refusal)

    def _pass_on_break(self, error: str) -> None:
        if self.client_head is None:
            raise EngineError(error)
        self.output += self._open_reply(streamed=True).fail(Refusal(502, error))

    def _length_for_both(self, reply: ParsedReply, recovery: Recovery) -> int | None:
        """What the request asked for, or what the context had left if that was less. Cutting a loop out frees some."""
        overflow = self.first.overflow
        frees_context = recovery.prompt is Prompt.REASONING_WITHOUT_LOOP
        if self._asked_length is None or overflow is None or overflow.context_tokens is None or frees_context:
            return self._asked_length
        prompt_tokens = overflow.prompt_tokens or counts_in(reply.assembler.first_usage()).prompt or 0
        return min(self._asked_length, overflow.context_tokens - prompt_tokens)

    def _plan_second(self, second_try: SecondTry, reply: ParsedReply) -> Generation:
        """It is fetched as the first was, since one decoder reads both."""
        first = self.first
        assert first.plan.request is not None
        amendments = replace(first.amendments, second_try=second_try, omits_length=False)
        fetching = first.fetching if reply.decoder.streamed else AS_ASKED
        return Generation(plan_attempt(first.plan.request, amendments), amendments, Purpose.RECOVER, lambda _: fetching)

    def _give_up(self, reply: ParsedReply, cause: Refusal) -> None:
        """A second generation did not run, so no other is tried. With no room for one, the length was reached."""
        reply.notes.add("retry_failed")
        if not cause.overflow:
            reply.assembler.fail_interrupted(_as_servers_error(cause))
        self.output += reply.give_up()


def _alike(shortfalls: list[Shortfall]) -> list[Shortfall]:
    """One request can mend only those choices that lack the same, and can go on with only one choice's reasoning."""
    first = shortfalls[0]
    if first.recovery.ends_reasoning:
        return [first]
    return [each for each in shortfalls if (each.recovery, each.tools) == (first.recovery, first.tools)]


def _second_try(shortfalls: list[Shortfall], max_tokens: int | None) -> SecondTry | None:
    """`max_tokens` is what one choice may take over both generations. None if nothing of it is left."""
    tokens_left = None
    if max_tokens is not None:
        tokens_left = max_tokens - max(shortfall.most_tokens_used for shortfall in shortfalls)
        if tokens_left < 1:
            return None
    first = shortfalls[0]
    # One prompt serves all the choices, so it can hold their text only if there is just one.
    reasoning, content = (first.reasoning, first.content) if len(shortfalls) == 1 else ("", "")
    return SecondTry(reasoning, len(shortfalls), tokens_left, first.recovery, content, first.tools)


def _as_servers_error(cause: Refusal) -> Refusal:
    """The second request was the sidecar's, so the client is not to blame for its refusal, and may try again."""
    status = cause.status if cause.status >= 500 or cause.status == 429 else 502
    return Refusal(status, f"the engine did not continue the reply after its reasoning was ended: {cause.message}")
