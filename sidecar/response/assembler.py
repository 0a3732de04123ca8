"""Joins the choices of at most two generations into the one reply that the client sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sidecar.formats import Call, Content
from sidecar.jsonio import Json, as_object
from sidecar.request import Reading
from sidecar.request.plan import Retry
from sidecar.response.checked_calls import CheckedCalls
from sidecar.response.choice import Choice, TextKind
from sidecar.response.events import (
    ChoiceEvent,
    Decoded,
    Delta,
    Done,
    Failure,
    Finish,
    Item,
    SecondGeneration,
    Update,
    Usage,
)
from sidecar.response.outcomes import Fault
from sidecar.response.transcript import Transcript


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A choice that ended without what the request needs of it."""

    index: int
    reasoning: str
    most_tokens_used: int
    invalid_call: Call | None
    """None: it made no call, though one is required."""


@dataclass(slots=True)
class _ClientChoice:
    """One choice as the client sees it, and the generated choices behind it."""

    index: int
    first: Choice
    checked: CheckedCalls | None
    second: Choice | None = None
    waiting: bool = False
    """Its Finish is held back, because a second try may add to it."""


@dataclass(slots=True)
class Assembler:
    """What always holds:

    - Nothing that was given out is taken back or repeated, and each choice gets at most one Finish.
    - While a choice is waiting, so are the closing usage and Done. `begin_second` or `give_up` ends the wait.
    """

    reading: Reading
    max_held: int
    retry: Retry | None
    passes_calls: bool
    failed: bool = False
    said_done: bool = False
    """Whether the generation being read has sent its last event."""
    first_usage: Json = field(default_factory=dict)
    _choices: dict[int, _ClientChoice] = field(default_factory=dict)
    _retried: list[_ClientChoice] = field(default_factory=list)
    """By their index in the second generation."""
    _second_has_spoken: bool = False
    _held_usage: Usage | None = None

    @property
    def is_waiting(self) -> bool:
        return any(choice.waiting for choice in self._choices.values())

    @property
    def is_complete(self) -> bool:
        """Whether each choice of the generation being read has finished."""
        generated = [choice for _, choice in self._generating()]
        return len(generated) >= self.reading.choices and all(choice.finish for choice in generated)

    @property
    def can_give_up(self) -> bool:
        """Whether the first generation can still stand as the reply, though a second has begun."""
        return bool(self._retried) and not self._second_has_spoken

    @property
    def parser_failed(self) -> bool:
        return any((choice.second or choice.first).parser_failed for choice in self._choices.values())

    def take(self, decoded: Decoded) -> list[Item]:
        if isinstance(decoded, Delta):
            return [self.take_delta(decoded)]
        if isinstance(decoded, Usage):
            return self._take_usage(decoded)
        if isinstance(decoded, Failure):
            return self._fail(decoded)
        if isinstance(decoded, Done):
            self.said_done = True
            ended = self._end_choices(cut=False)
            return ended if self.is_waiting else [*ended, decoded]
        return [decoded]

    def take_delta(self, delta: Delta) -> Update:
        client_choice, choice = self._choice_for(delta.index)
        if choice.finish:
            return Update(client_choice.index, [], delta.envelope)
        events = self._for_client(client_choice, choice.take(delta))
        if choice.finish:
            events += self._conclude(client_choice)
        return Update(client_choice.index, events, delta.envelope)

    def is_open(self, index: int) -> bool:
        """Whether this choice of the generation being read can take more text."""
        return self._choice_for(index)[1].finish is None

    def plain_text_target(self, index: int, sent_as: TextKind) -> tuple[TextKind | None, Transcript | None]:
        """What plain text in this choice would now come out as, if nothing else has to see it, and where to note it."""
        _, choice = self._choice_for(index)
        if self._retried:
            return None, None
        return choice.plain_text_kind(sent_as), choice.transcript

    def shortfalls(self) -> list[Shortfall]:
        waiting = [choice for choice in self._choices.values() if choice.waiting]
        return [self._shortfall(choice) for choice in sorted(waiting, key=lambda choice: choice.index)]

    def begin_second(self, reading: Reading, indexes: Sequence[int]) -> list[Item]:
        """The engine has accepted a second request, for these choices. Any other that waits stands as it is."""
        self._retried = [self._choices[index] for index in indexes]
        self.reading, self.said_done = reading, False
        others = [choice for choice in self._choices.values() if choice.waiting and choice.index not in indexes]
        return [*(Update(choice.index, self._close(choice, choice.first)) for choice in others), SecondGeneration()]

    def give_up(self) -> list[Item]:
        """No second generation will help, so the first one ends as it would have."""
        items: list[Item] = []
        for choice in self._choices.values():
            if choice.waiting:
                choice.second = None
                items.append(Update(choice.index, self._close(choice, choice.first)))
        if self._held_usage:
            items.append(self._held_usage)
        self._retried, self._held_usage = [], None
        return items

    def faults(self) -> set[Fault]:
        faults = {Fault.ENGINE_ERROR} if self.failed else set()
        for choice in self._choices.values():
            if choice.checked and choice.checked.sent_invalid:
                faults.add(Fault.CALL_INVALID)
            if choice.second and choice.second.finish and not choice.first.has_calls:
                faults |= choice.second.faults()
            elif choice.first.finish:
                faults |= choice.first.faults(self._tokens_after_reasoning())
        return faults

    def _choice_for(self, index: int) -> tuple[_ClientChoice, Choice]:
        """`index` is the engine's, in the generation being read."""
        if self._retried:
            client_choice = self._retried[index]
            if client_choice.second is None:
                client_choice.second = Choice(self.reading, self.max_held, None, passes_calls=self.passes_calls)
            return client_choice, client_choice.second
        if index not in self._choices:
            transcript = Transcript(self.max_held) if self.retry else None
            choice = Choice(self.reading, self.max_held, transcript, passes_calls=self.passes_calls)
            check = self.reading.check_arguments
            self._choices[index] = _ClientChoice(index, choice, CheckedCalls(check) if check else None)
        return self._choices[index], self._choices[index].first

    def _generating(self) -> list[tuple[_ClientChoice, Choice]]:
        if self._retried:
            return [(choice, choice.second) for choice in self._retried if choice.second]
        return [(choice, choice.first) for choice in self._choices.values()]

    def _for_client(self, choice: _ClientChoice, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        if choice.second and choice.checked and choice.first.has_calls:
            self._take_rewritten_call(choice.checked, events)
            return []
        if choice.second and choice.first.has_content:
            events = [event for event in events if not isinstance(event, Content)]  # the client has had its text
        if choice.checked:
            events = choice.checked.sift(events)
        if choice.second and events:
            self._second_has_spoken = True
        return events

    def _take_rewritten_call(self, checked: CheckedCalls, events: list[ChoiceEvent]) -> None:
        for event in events:
            if isinstance(event, Call):
                checked.replace_first_invalid(event)

    def _conclude(self, choice: _ClientChoice) -> list[ChoiceEvent]:
        """A generated choice has finished. The client's either ends with it, or waits."""
        if choice.second:
            return self._close(choice, choice.first if choice.first.has_calls else choice.second)
        if self.retry and not self.failed and self._falls_short(choice):
            choice.waiting = True
            return []
        return self._close(choice, choice.first)

    def _falls_short(self, choice: _ClientChoice) -> bool:
        first = choice.first
        assert first.finish is not None
        if first.parser_failed or Fault.CALL_CUT_OFF in first.faults():
            return False
        if first.finish.reason == "tool_calls":
            return choice.checked is not None and choice.checked.first_invalid is not None
        return first.finish.reason == "stop" and self.reading.needs_call

    def _close(self, choice: _ClientChoice, ended_by: Choice) -> list[ChoiceEvent]:
        assert ended_by.finish is not None
        choice.waiting = False
        events: list[ChoiceEvent] = []
        if choice.checked:
            events += choice.checked.release()
        if not self.failed:
            events.append(ended_by.finish)
        return events

    def _end_choices(self, *, cut: bool) -> list[Item]:
        """Release what the unfinished choices hold, because nothing more will come for them."""
        items: list[Item] = []
        for client_choice, choice in self._generating():
            if choice.finish is None:
                events = self._for_client(client_choice, choice.end(Finish(None), cut=cut))
                items.append(Update(client_choice.index, events + self._conclude(client_choice)))
        return items

    def _fail(self, failure: Failure) -> list[Item]:
        finished = [] if self._retried else self.give_up()
        self.failed = True
        return [*finished, *self._end_choices(cut=True), failure]

    def _take_usage(self, usage: Usage) -> list[Item]:
        if self._retried:
            return [Usage(_added(self.first_usage, usage.total), self.first_usage, usage.envelope)]
        self.first_usage = usage.total
        if usage.envelope and self.is_waiting:
            self._held_usage = usage
            return []
        return [usage]

    def _shortfall(self, choice: _ClientChoice) -> Shortfall:
        transcript = choice.first.transcript
        assert transcript is not None
        used = transcript.bytes_received + 1  # and the token that ended it
        counted = self.first_usage.get("completion_tokens")  # a sum over the choices
        if isinstance(counted, int):
            used = counted if len(self._choices) == 1 else min(counted, used)
        invalid_call = choice.checked.first_invalid if choice.checked else None
        return Shortfall(choice.index, transcript.reasoning, used, invalid_call)

    def _tokens_after_reasoning(self) -> int:
        usage = self.first_usage
        generated = usage.get("completion_tokens")
        reasoned = as_object(usage.get("completion_tokens_details")).get("reasoning_tokens")
        if len(self._choices) == 1 and isinstance(generated, int) and isinstance(reasoned, int) and reasoned:
            return generated - reasoned
        return 0


def _added(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _added(first.get(key), second.get(key)) for key in {**first, **second}}
    if type(first) is int and type(second) is int:
        return first + second
    return first if second is None else second
