"""One choice as the client sees it, made of one generated choice or of two."""

from dataclasses import dataclass, replace
from functools import cache

from sidecar.engines import Refusal
from sidecar.formats import Call, Content, Passer, Reasoning
from sidecar.planner import ParseOptions
from sidecar.planner.plan import Retry
from sidecar.recovery import BAD_CALL, EMPTY_ANSWER, LOOP, MISSING_CALL, PAST_STOP, Delivery, Prompt, Recovery
from sidecar.reply.choice import Choice
from sidecar.reply.events import ChoiceEvent, Delta, Finish, TextKind
from sidecar.reply.held_calls import HeldCalls
from sidecar.reply.outcomes import Fault
from sidecar.reply.runaways.loops import without_loop
from sidecar.reply.runaways.watch import ReasoningWatch

_UNARMED: frozenset[Recovery] = frozenset()
_FAILED = Finish("error")
_UNMET_DEMAND = 502  # which clients retry, and another sample may well meet it
_CALL_FAULTS = frozenset({Fault.CALL_MALFORMED, Fault.CALL_CUT_OFF, Fault.REQUIRED_CALL_MISSING})


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A choice that ended without what the request needs of it."""

    index: int
    recovery: Recovery
    reasoning: str
    content: str
    tools: tuple[str, ...]
    most_tokens_used: int


@cache
def _rewrite_calls(recoveries: frozenset[Recovery]) -> bool:
    return any(recovery.rewrites_calls for recovery in recoveries)


class ClientChoice:
    """What always holds:

    - Nothing that was given out is taken back or repeated, and there is at most one Finish.
    - While it is `waiting`, its Finish is held back, and so is whatever a second generation may replace.
    - Until the second generation has given out something, `close` ends it as if there had been none.
    - One that ends by itself has met the client's demands, or has a `failure`.
    """

    def __init__(
        self, index: int, parse_options: ParseOptions, retry: Retry | None, max_held: int, *, passes_calls: bool
    ) -> None:
        self.index = index
        self.waiting = False
        self.second_sent_output = False
        self.second: Choice | None = None
        self.failure: Refusal | None = None
        self.tokens_when_interrupted: int | None = None
        """By the engine's running count. The engine may write on for it until the other choices have ended."""
        self._fault: Fault | None = None
        self._armed = retry.recoveries if retry else _UNARMED
        rewrites_calls = _rewrite_calls(self._armed)
        self.first = Choice(parse_options, max_held, passes_calls=passes_calls, marks_bad_calls=rewrites_calls)
        self.generating = self.first
        self.watch = ReasoningWatch(retry)
        self._max_held = max_held
        self._passes_calls = passes_calls
        self._gate_may_never_open = retry is not None and retry.gate_may_never_open
        self._budget_message = retry.budget.message if retry and retry.budget else ""
        self._recovery: Recovery | None = None
        self._withheld: list[ChoiceEvent] = []
        """What the first generation ended with, where the second is to take its place."""
        self._calls: HeldCalls | None = None
        is_checked = parse_options.check_arguments or parse_options.demands.offered or parse_options.streamed_tools
        if rewrites_calls or is_checked:
            self._calls = HeldCalls(parse_options, max_held, holds=rewrites_calls)
        self._calls_were_mended = False

    @property
    def has_recovered(self) -> bool:
        return self.second_sent_output or self._calls_were_mended

    @property
    def first_can_stand(self) -> bool:
        """One that the sidecar cut short, in order to continue it, cannot."""
        return not self.second_sent_output and not self.first.was_abandoned

    @property
    def ends_empty(self) -> bool:
        """Whether the model reasoned and stopped, and the client gets nothing but that."""
        first = self.first
        if first.has_content or first.has_calls or self.has_recovered or first.parse_options.needs_call:
            return False
        return first.finish is not None and first.finish.reason == "stop" and first.transcript.reasoning.length > 0

    @property
    def dropped_surplus_calls(self) -> bool:
        return self._calls is not None and self._calls.dropped_surplus

    @property
    def finish(self) -> Finish | None:
        """The one that the client gets."""
        if self.failure:
            return _FAILED
        if self._calls_were_mended:
            return Finish("tool_calls")
        if self.second is not None and self._second_counts:
            return self.second.finish
        return self.first.finish

    def plain_text_kind(self, sent_as: TextKind) -> TextKind | None:
        """What plain text would now come out as, with no other effect; None if it has to be taken as a Delta."""
        kind = self.generating.plain_text_kind(sent_as)
        if kind and self._calls is not None and not self._calls.passes_text:
            return None
        if self.second is not None:
            return kind if kind is Content and self._passes_second_content and self.second_sent_output else None
        return kind

    def arguments_passer(self, sent_as: TextKind) -> Passer | None:
        """In a string of a call: what gives the piece to send for a text, until the next Delta is taken.

        Each text that it passes goes into the transcript's `plain`, as it came. For a call that is held until it
        is whole, the piece is "".
        """
        may_emit = self._calls is None or self._calls.passes_arguments
        return self.generating.arguments_passer(sent_as, may_emit=may_emit)

    def take(self, delta: Delta) -> list[ChoiceEvent]:
        choice = self.generating
        if choice.finish:
            return []
        if choice.transcript.plain:
            self._checked(choice.take_passed_arguments())
        events = choice.take(delta)
        if choice.finish is None and self.second is None and (recovery := self._reason_to_interrupt()):
            return self._interrupt(recovery, events)
        return self._for_client(events)

    def end(self, *, failed: bool) -> list[ChoiceEvent]:
        """Nothing more will come from the generation being read. After a failure there is no Finish."""
        if self.generating.finish:
            return []
        if failed:
            self._armed = _UNARMED
        self._checked(self.generating.take_passed_arguments())
        events = self._for_client(self.generating.end(Finish(None), cut=failed))
        return [event for event in events if not (failed and isinstance(event, Finish))]

    def begin_second(self, parse_options: ParseOptions) -> None:
        if self._calls and self._delivery is not Delivery.REWRITTEN_CALLS:
            self._calls = HeldCalls(parse_options, self._max_held, holds=False)
        parse_options = replace(parse_options, first_index=parse_options.first_index + self.first.calls)
        self.second = self.generating = Choice(parse_options, self._max_held, passes_calls=self._passes_calls)

    def close(self) -> list[ChoiceEvent]:
        """The last events."""
        self.waiting = False
        events: list[ChoiceEvent] = []
        if self._withheld and not self.second_sent_output:
            events += self._checked(self._withheld)
        self._withheld = []
        if self._calls and self._calls.is_holding:
            self._calls_were_mended = self._calls.is_mended
            events += self._calls.release()
        self._check_demands()
        finish = self.finish
        assert finish is not None
        return [*events, finish]

    def fail(self, fault: Fault, refusal: Refusal) -> None:
        self._fault, self.failure = fault, refusal

    def shortfall(self, tokens_used: int) -> Shortfall:
        recovery, first = self._recovery, self.first
        assert recovery is not None
        reasoning, content = first.transcript.reasoning.text(), ""
        match recovery.prompt:
            case Prompt.REASONING_WITHOUT_LOOP:
                reasoning = without_loop(reasoning)
            case Prompt.REASONING_AND_BUDGET_MESSAGE:
                reasoning += self._budget_message
            # In a format with an answer block, a call cannot follow text whose block is still open.
            case Prompt.REASONING_AND_TEXT_BEFORE_CALLS if not first.parse_options.syntax.answer:
                content = first.text_before_calls
        tools = self._calls.tools_to_rewrite() if self._calls and recovery.rewrites_calls else ()
        return Shortfall(self.index, recovery, reasoning, content, tools, tokens_used)

    def faults(self, tokens_after_reasoning: int) -> set[Fault]:
        faults = set()
        if self.second is not None and self._second_counts:
            faults = self.second.faults()
        elif self.first.finish:
            faults = self.first.faults(tokens_after_reasoning)
        if self._calls_were_mended:
            faults -= _CALL_FAULTS
        if self._calls and self._calls.has_invalid:
            faults.add(Fault.CALL_INVALID)
        if self._recovery is not None and self.ends_empty:
            faults.add(Fault.EMPTY_ANSWER)
        if self._fault:
            faults.add(self._fault)
        return faults

    @property
    def _delivery(self) -> Delivery | None:
        return self._recovery.delivery if self._recovery else None

    @property
    def _second_counts(self) -> bool:
        has_finished = self.second is not None and self.second.finish is not None
        return has_finished and (self.second_sent_output or self._delivery is Delivery.CALLS)

    @property
    def _passes_second_content(self) -> bool:
        if self._delivery is Delivery.CALLS:
            return not self.first.has_content or bool(self._withheld)  # or the client has had its text
        return self._delivery is not Delivery.REWRITTEN_CALLS

    def _check_demands(self) -> None:
        """A reply that a length, the client's stop string or the engine cut short says so already."""
        finish, parse_options = self.finish, self.first.parse_options
        if finish is None or finish.reason not in ("stop", "tool_calls"):
            return
        if unmet := self._calls and self._calls.unmet():
            self.fail(Fault.CALL_INVALID, Refusal(_UNMET_DEMAND, unmet))
            return
        if finish.reason == "tool_calls" or finish.stop_string in parse_options.requested_stops:
            return
        if parse_options.demands.call:
            message = "tool_choice requires a tool call, and the model made none"
            self.fail(Fault.REQUIRED_CALL_MISSING, Refusal(_UNMET_DEMAND, message))
            return
        last = self.generating if self._second_counts else self.first
        if parse_options.demands.answer is None:
            return
        if last.transcript.answer.length >= self._max_held:
            message = f"the answer is too long to check against its schema; the limit is {self._max_held} characters"
            self.fail(Fault.ANSWER_INVALID, Refusal(_UNMET_DEMAND, message))
        elif unmet := parse_options.demands.unmet_by_answer(last.transcript.answer.text()):
            self.fail(Fault.ANSWER_INVALID, Refusal(_UNMET_DEMAND, unmet))

    def _is_transcribed(self, choice: Choice) -> bool:
        """False for a text so long that only its start was kept, which cannot be continued."""
        return max(choice.transcript.reasoning.length, choice.transcript.answer.length) < self._max_held

    def _reason_to_interrupt(self) -> Recovery | None:
        first = self.first
        if first.in_reasoning and self._is_transcribed(first):
            if first.holds_loop and LOOP in self._armed:
                return LOOP
            return self.watch.verdict(first.transcript)
        if self._gate_may_never_open and first.has_content and not first.has_calls:
            return MISSING_CALL
        return None

    def _interrupt(self, recovery: Recovery, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        """Left to itself, the generation would have used up its tokens, so that is how it ends if no second helps."""
        self.tokens_when_interrupted = self.first.transcript.running.completion_tokens
        events += self.first.abandon(Finish("length"))
        if recovery.prompt is Prompt.REASONING_AND_BUDGET_MESSAGE and self._budget_message:
            events.append(Reasoning(self._budget_message))
        self._recovery, self.waiting = recovery, True
        self._withheld = [event for event in events if not isinstance(event, Reasoning)]
        return [event for event in events if isinstance(event, Reasoning)]

    def _for_client(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        if self.second is not None:
            events = self._from_second(events)
            return [*events, *self.close()] if self.second.finish else events
        if self.first.finish is None:
            return self._checked(events)
        if PAST_STOP in self._armed and self.first.stopped_outside_answer:
            self._recovery, self.waiting, self._withheld = PAST_STOP, True, events
            return []
        events = self._checked(events)
        recovery = self._what_is_lacking()
        if recovery not in self._armed or not self._is_transcribed(self.first):
            return [*events, *self.close()]
        self._recovery, self.waiting = recovery, True
        return events

    def _from_second(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        if self._delivery is Delivery.REWRITTEN_CALLS and self._calls:
            for event in events:
                if isinstance(event, Call):
                    self._calls.fill(event)
            return []
        is_blank = not self.generating.has_content
        if is_blank or not self._passes_second_content:
            events = [event for event in events if not isinstance(event, Content)]
        without_reasoning: list[ChoiceEvent] = [event for event in events if not isinstance(event, Reasoning)]
        if without_reasoning:
            self.second_sent_output = True
        if self._delivery is Delivery.WHOLE_REPLY and self.second_sent_output:
            return self._checked(events)
        return self._checked(without_reasoning)

    def _checked(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        return self._calls.sift(events) if self._calls and events else events

    def _what_is_lacking(self) -> Recovery | None:
        first, finish = self.first, self.first.finish
        assert finish is not None
        if first.parser_failed:
            return None
        if finish.reason == "length":
            return LOOP if first.in_reasoning and self.watch.sees_loop(first.transcript) else None
        if finish.reason not in ("stop", "tool_calls"):
            return None
        if self._calls and self._calls.is_holding:
            return BAD_CALL if self._calls.tools_to_rewrite() else None
        if first.has_calls or Fault.CALL_CUT_OFF in first.faults():
            return None
        if first.parse_options.needs_call:
            return MISSING_CALL
        is_empty = not first.has_content and first.transcript.reasoning.length > 0
        return EMPTY_ANSWER if is_empty and finish.stop_string is None else None
