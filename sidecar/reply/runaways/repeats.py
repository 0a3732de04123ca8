"""Tells a model that writes the same call, or the same cycle of calls, over and over from one that makes many calls."""

from collections import deque
from dataclasses import dataclass, field

from sidecar.formats import Call, CallArguments, CallStart, Content, Reasoning
from sidecar.reply.events import ChoiceEvent

_LONGEST_CYCLE = 64  # calls; each new one is compared with this many
_LEAST_REPEATS = 32  # calls; a task may well ask for twenty throws of a die
_LEAST_REPEATS_IF_CUT = 8  # using up its tokens is evidence too
_LEAST_ROUNDS = 2  # after the first
_MOST_HELD_TEXT = 4096  # after one call; a model that says more than that has moved on


@dataclass(slots=True)
class _OpenCall:
    """A call whose arguments may not all have come."""

    name: str
    equals: list[str]
    """The arguments of those recent calls that it equals so far."""
    pieces: list[str] = field(default_factory=list)
    length: int = 0


class RepeatedCalls:
    """A call that equals a recent one is held, with what follows it, until it is clear whether the model goes on.

    If it turns to something else or stops, everything comes out, in order. If it `ran_away`, only one round has.
    """

    def __init__(self) -> None:
        self.ran_away = False
        self._recent: deque[tuple[str, str]] = deque(maxlen=_LONGEST_CYCLE)
        """Names and arguments, the latest first."""
        self._repeats: dict[int, int] = {}
        """By the length of a cycle: how many of the last calls equal the one that far before them."""
        self._open: _OpenCall | None = None
        self._held: deque[list[ChoiceEvent]] = deque()
        """For each call, its events and the text after it."""
        self._held_text = 0
        self._ready: list[ChoiceEvent] = []

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def could_run_away(self, last_events: list[ChoiceEvent]) -> bool:
        """False if these are all the calls of a generation, and too few. They then need not be fed."""
        has_seen_call = bool(self._recent or self._held) or self._open is not None
        return has_seen_call or len(last_events) >= _LEAST_REPEATS_IF_CUT

    def feed(self, events: list[ChoiceEvent]) -> list[ChoiceEvent]:
        for event in events:
            if isinstance(event, (Call, CallStart)):
                self._end_call()
            if self.ran_away:
                break
            self._take(event)
        return self._take_ready()

    def finish(self, *, out_of_tokens: bool) -> list[ChoiceEvent]:
        if out_of_tokens:
            self._drop_runaway(_LEAST_REPEATS_IF_CUT)
        else:
            self._end_call()
        self._release_all()
        return self._take_ready()

    def _take(self, event: ChoiceEvent) -> None:
        if isinstance(event, (Call, CallStart)):
            self._open = _OpenCall(event.name, [arguments for name, arguments in self._recent if name == event.name])
            self._held.append([])
            self._held_text = 0
        (self._held[-1] if self._held else self._ready).append(event)
        match event:
            case Call():
                self._add_arguments(event.arguments)
                self._end_call()
            case CallStart():
                self._add_arguments("")
            case CallArguments():
                self._add_arguments(event.text)
            case Content() | Reasoning() if self._held:
                self._held_text += len(event.text)
                if self._held_text > _MOST_HELD_TEXT:
                    self._release_all()
                    self._recent.clear()

    def _add_arguments(self, text: str) -> None:
        call = self._open
        assert call is not None
        call.equals = [arguments for arguments in call.equals if arguments.startswith(text, call.length)]
        call.pieces.append(text)
        call.length += len(text)
        # Where the tokens run out, a call can differ only by the piece of a marker that it ends in.
        if not call.equals and max(self._repeats.values(), default=0) < _LEAST_REPEATS_IF_CUT:
            self._release_all()

    def _end_call(self) -> None:
        if self._open is None:
            return
        call, self._open = (self._open.name, "".join(self._open.pieces)), None
        cycles = [cycle for cycle, earlier in enumerate(self._recent, 1) if earlier == call]
        self._repeats = {cycle: self._repeats.get(cycle, 0) + 1 for cycle in cycles}
        self._recent.appendleft(call)
        self._release_all_but(max(self._repeats.values(), default=0))
        self._drop_runaway(_LEAST_REPEATS)

    def _drop_runaway(self, least_repeats: int) -> None:
        for cycle, repeats in self._repeats.items():
            if repeats >= max(least_repeats, _LEAST_ROUNDS * cycle):
                self._release_all_but(repeats if self._open is None else repeats + 1)
                self._held.clear()
                self.ran_away = True
                return

    def _release_all(self) -> None:
        self._repeats = {}
        self._release_all_but(0)

    def _release_all_but(self, calls: int) -> None:
        while len(self._held) > calls:
            self._ready += self._held.popleft()

    def _take_ready(self) -> list[ChoiceEvent]:
        ready, self._ready = self._ready, []
        return ready
