"""Joins the choices and the token counts of the first generation and of any second ones into one reply."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import attrgetter

from sidecar import jsonio
from sidecar.engines import Refusal
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions
from sidecar.planner.plan import Retry
from sidecar.reply.client_choice import ClientChoice, Shortfall
from sidecar.reply.events import (
    Decoded,
    Delta,
    Done,
    Envelope,
    Failure,
    Item,
    SecondGeneration,
    Update,
    Usage,
)
from sidecar.reply.outcomes import Fault
from sidecar.reply.tally import Tally, Uncounted, added, counts_in

_OF_THE_WHOLE_REPLY = ("id", "object", "created", "model")
_is_waiting = attrgetter("waiting")


class Assembler:
    """What always holds:

    - The closing usage and Done come last and once, from `settle`.
    - That waits while a choice is waiting, until `begin_second` or `give_up`, and while a count is missing.
    """

    def __init__(self, parse_options: ParseOptions, max_held: int, retry: Retry | None, passes_calls: bool) -> None:
        self.parse_options = parse_options
        """Of the generation being read, as are the next three."""
        self.tally = Tally()
        self.said_done = False
        self.abandons = False
        """Every choice has been ended from this side, so the rest of the generation is of no use."""
        self.failed = False
        self.max_held = max_held
        self._retry = retry
        self._passes_calls = passes_calls
        self._first_tally = self.tally
        self._second_tallies: list[Tally] = []
        self._choices: dict[int, ClientChoice] = {}
        self._retried: list[ClientChoice] = []
        """By their index in the second generation."""
        self._usage_envelope: Envelope | None = None
        self._settled = False
        self._final_usage: Json | None = None

    @property
    def choices(self) -> Mapping[int, ClientChoice]:
        """By the client's index."""
        return self._choices

    @property
    def is_waiting(self) -> bool:
        return any(map(_is_waiting, self._choices.values()))

    @property
    def is_complete(self) -> bool:
        """Whether each choice of the generation being read has finished."""
        generated = self.tally.choices
        return len(generated) >= self.parse_options.choices and all(choice.finish for choice in generated)

    @property
    def can_give_up(self) -> bool:
        """Whether the first generation can still stand as the reply, though a second has begun."""
        return bool(self._retried) and all(choice.first_can_stand for choice in self._retried)

    @property
    def failure(self) -> Refusal | None:
        """Why no choice is of any use. While one is, the others only finish with `error`."""
        for choice in self._choices.values():
            if choice.failure is None:
                return None
        return next((choice.failure for choice in self._choices.values()), None)

    @property
    def bytes_received(self) -> int:
        """Of text, in the generation being read."""
        return sum(choice.transcript.bytes_received for choice in self.tally.choices)

    @property
    def finish_reason(self) -> str | None:
        """Of the first choice."""
        finish = self._choices[0].finish if 0 in self._choices else None
        return finish.reason if finish else None

    def notes(self) -> set[str]:
        notes = set()
        for client_choice in self._choices.values():
            for choice in filter(None, (client_choice.first, client_choice.second)):
                notes |= choice.notes()
            if client_choice.ends_empty:
                notes.add("empty_answer")
            if client_choice.dropped_surplus_calls:
                notes.add("surplus_calls_dropped")
        for tally in (self._first_tally, *self._second_tallies):
            if None in tally.counted.values():
                notes.add("tokens_estimated")
        return notes

    def usage(self) -> Json | None:
        """Summed over the generations."""
        if self._final_usage is not None:
            return self._final_usage
        return added(self.first_usage(), self.second_usage()) if self._second_tallies else self.first_usage()

    def first_usage(self) -> Json | None:
        return self._first_tally.usage()

    def second_usage(self) -> Json | None:
        return reduce(added, (tally.usage() for tally in self._second_tallies), None)

    def uncounted(self) -> Uncounted | None:
        """What to ask the engine about the generation that has just ended. For the log alone, an estimate will do."""
        if self.failed or self._settled or (self.parse_options.hides_usage and not self.is_waiting):
            return None
        wanted = self.tally.uncounted()
        if self.parse_options.hides_usage:  # only to know what is left of `max_tokens`
            wanted = [each for each in wanted if each is not Uncounted.PROMPT and self.tally.lacks_usage]
        return wanted[0] if wanted else None

    def take(self, decoded: Decoded) -> list[Item]:
        if isinstance(decoded, Delta):
            return [self.take_delta(decoded)]
        if isinstance(decoded, Usage):
            return self._take_usage(decoded)
        if isinstance(decoded, Failure):
            return self._fail(decoded)
        if isinstance(decoded, Done):
            self.said_done = True
            ended = self._end_choices()
            lacks_counts = self.uncounted() or self.tally.lacks_usage
            return ended if self.is_waiting or lacks_counts else ended + self.settle()
        return [decoded]

    def take_delta(self, delta: Delta) -> Update:
        client_choice = self.choice_for(delta.index)
        events, envelope = client_choice.take(delta), delta.envelope
        choice = client_choice.generating
        if choice.finish is None:
            return Update(client_choice.index, events, envelope)
        if choice.finish.stop_string in self.parse_options.answer_stops:
            envelope = self._stopped_at(choice.finish.stop_string, envelope)
        if delta.finish is None and choice.was_abandoned and self.is_complete:
            self.abandons = True
            self.tally.report_running()
            self._usage_envelope = self._last_chunk_like(envelope)
        return Update(client_choice.index, events, envelope)

    def choice_for(self, index: int) -> ClientChoice:
        """`index` is the engine's, in the generation being read."""
        if self._retried:
            return self._retried[index]
        if index not in self._choices:
            choice = ClientChoice(
                index, self.parse_options, self._retry, self.max_held, passes_calls=self._passes_calls
            )
            self._choices[index] = choice
            self.tally.choices.append(choice.first)
        return self._choices[index]

    def shortfalls(self) -> list[Shortfall]:
        waiting = sorted(index for index, choice in self._choices.items() if choice.waiting)
        return [self._choices[index].shortfall(self._most_tokens_used(self._choices[index])) for index in waiting]

    def begin_second(self, parse_options: ParseOptions, indexes: Sequence[int]) -> list[Item]:
        """The engine has accepted a second request, for these choices. Any other that waits goes on waiting."""
        self._retried = [self._choices[index] for index in indexes]
        for choice in self._retried:
            choice.begin_second(parse_options)
        self.parse_options, self.said_done, self.abandons = parse_options, False, False
        self.tally = Tally([choice.generating for choice in self._retried])
        self._second_tallies.append(self.tally)
        return [SecondGeneration()]

    def fail_interrupted(self, cause: Refusal) -> None:
        """Before `give_up`. A choice that the sidecar cut short in order to continue it cannot stand as it is."""
        for choice in self._choices.values():
            if choice.waiting and choice.first.was_abandoned:
                choice.fail(Fault.ENGINE_ERROR, cause)

    def give_up(self, indexes: Sequence[int] | None = None) -> list[Item]:
        """No second generation will help these choices, or any if none is named. They end as they would have."""
        self._retried = []
        return self._close_waiting(self._choices if indexes is None else indexes)

    def settle(self) -> list[Item]:
        """The last items, if they have not been given yet."""
        if self._settled:
            return []
        self._settled = True
        items: list[Item] = []
        total = self._final_usage = self.usage()
        if total is not None and not self.failed:
            first = self.first_usage() if self._second_tallies else total
            items.append(Usage(total, first or total, self._usage_envelope))
        if (failure := self.failure) and not self.failed:
            items.append(Failure(failure))
        if self.said_done:
            items.append(Done())
        return items

    def faults(self) -> set[Fault]:
        faults = {Fault.ENGINE_ERROR} if self.failed else set()
        for choice in self._choices.values():
            faults |= choice.faults(self._tokens_after_reasoning())
        return faults

    def _stopped_at(self, stop: str | None, envelope: Envelope) -> Envelope:
        """As the engine would have sent it, had it found the stop string itself."""
        style = self.parse_options.style
        if style.stop_member is None:
            return envelope
        choice = {**dict.fromkeys(style.nulls_at_finish), **envelope.choice, style.stop_member: stop}
        return Envelope(envelope.reply, choice, envelope.message)

    def _last_chunk_like(self, envelope: Envelope) -> Envelope:
        """For the usage of a generation that is closed before the engine sends one."""
        chunk = {name: envelope.reply[name] for name in _OF_THE_WHOLE_REPLY if name in envelope.reply}
        if fingerprint := self.parse_options.style.fingerprint:
            chunk["system_fingerprint"] = fingerprint
        return Envelope({**chunk, "choices": [], "usage": {}})

    def _close_waiting(self, indexes: Iterable[int]) -> list[Item]:
        return [Update(index, self._choices[index].close()) for index in indexes if self._choices[index].waiting]

    def _end_choices(self) -> list[Item]:
        """Release what the unfinished choices hold, because nothing more will come for them."""
        unfinished = [choice for choice in self._retried or self._choices.values() if not choice.generating.finish]
        return [Update(choice.index, choice.end(failed=self.failed)) for choice in unfinished]

    def _fail(self, failure: Failure) -> list[Item]:
        others = [index for index, choice in self._choices.items() if choice not in self._retried]
        finished = self._close_waiting(others)
        self.failed = True
        return [*finished, *self._end_choices(), failure]

    def _take_usage(self, usage: Usage) -> list[Item]:
        self.tally.report(usage.total)
        if usage.envelope:
            self._usage_envelope = usage.envelope
            return []
        if self.parse_options.choices == 1:
            self.choice_for(0).generating.transcript.running.report(jsonio.dumps(usage.total))
        if not self._second_tallies:
            return [usage]
        earlier = [tally.usage() for tally in (self._first_tally, *self._second_tallies[:-1])]
        return [Usage(added(reduce(added, earlier), usage.total) or {}, earlier[0] or {})]

    def _most_tokens_used(self, choice: ClientChoice) -> int:
        if choice.tokens_when_interrupted is not None:
            return choice.tokens_when_interrupted
        by_bytes = choice.first.transcript.bytes_received + 1  # and the token that ended it
        counted = counts_in(self._first_tally.usage()).completion  # a sum over the choices
        if counted is None:
            return by_bytes
        return counted if len(self._choices) == 1 else min(counted, by_bytes)

    def _tokens_after_reasoning(self) -> int:
        _, generated, reasoned = self._first_tally.reported_counts
        if len(self._choices) == 1 and generated and reasoned:
            return generated - reasoned
        return 0
