"""Decides who looks for a chat's stop strings, so that they end the answer and nothing else."""

from enum import Enum, auto

from msgspec import Struct

from sidecar.engines import stop_strings
from sidecar.formats import Syntax
from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.context import Context
from sidecar.planner.grammar.tools import ToolChoice
from sidecar.planner.plan import Retry, Streaming
from sidecar.planner.sampling import Sampling
from sidecar.planner.thinking.opening import Opening

_SHORTEST_MARKER_PIECE = 4  # a shorter stop string, such as ">", is in a marker by chance


class Stopper(Enum):
    ENGINE = auto()
    ENGINE_FIRST = auto()
    """For a whole reply with no calls. Nothing has been sent by its end, so if a stop came in the reasoning it can be
    asked for again. A stop in or between calls would leave no such trace."""
    SIDECAR = auto()
    """The engine is not sent them."""


class Stops(Struct, frozen=True):
    strings: tuple[str, ...]
    stopper: Stopper

    def under(self, retry: Retry | None) -> "Stops":
        """A whole reply that is fetched as a stream has its stop strings found like a stream's."""
        if retry and retry.streaming is Streaming.ALWAYS and self.stopper is Stopper.ENGINE_FIRST:
            return Stops(self.strings, Stopper.SIDECAR)
        return self


def decide_stops(
    context: Context, request: ChatRequest, choice: ToolChoice, opening: Opening, sampling: Sampling
) -> Stops:
    profile, second_try = context.profile, context.amendments.second_try
    strings = stop_strings(sampling.values.get("stop"))
    writes_calls = choice.toolset is not None and profile.syntax.calls is not None
    reasons = opening.thinks != "off" and profile.syntax.reasoning is not None
    if not strings or profile.options.stop_applies == "everywhere" or not (reasons or writes_calls):
        return Stops(strings, Stopper.ENGINE)
    # The engines look for no stop before `min_tokens`, and tokens cannot be cut with their text. SGLang also sends
    # their details only after its own finish.
    needs_engine = sampling.values.get("min_tokens") or request.wants_token_details
    if needs_engine or any(_is_meant_for_markup(string, profile.syntax) for string in strings):
        return Stops(strings, Stopper.ENGINE)
    stopped_too_early = second_try is not None and second_try.recovery.withholds_stops
    may_cut_markup = writes_calls or any(_is_part_of_framing(string, profile.syntax) for string in strings)
    if request.stream or stopped_too_early or may_cut_markup or not request.can_be_resent:
        context.ledger.decide("stop_checked_by", "sidecar", "stop_applies answer")
        return Stops(strings, Stopper.SIDECAR)
    return Stops(strings, Stopper.ENGINE_FIRST)


def _is_meant_for_markup(stop: str, syntax: Syntax) -> bool:
    """A client that stops at `</think>` or `</tool_call>` means what it says."""
    markers = (*syntax.markers, *call_closers(syntax))
    word = stop.strip()
    return len(word) >= _SHORTEST_MARKER_PIECE and any(word in marker or _holds(word, marker) for marker in markers)


def _is_part_of_framing(stop: str, syntax: Syntax) -> bool:
    """The engine would stop inside the marker, whose first half would then be taken for the answer."""
    return any(stop in marker for marker in syntax.markers if marker not in syntax.call_openers)


def _holds(word: str, marker: str) -> bool:
    return len(marker) >= _SHORTEST_MARKER_PIECE and marker in word


def call_closers(syntax: Syntax) -> list[str]:
    """The tokens that end a call, or a run of calls."""
    layouts = syntax.calls.layouts if syntax.calls else ()
    tails = [form.tail for layout in layouts for form in layout.forms]
    return [token for template in (*tails, *(layout.closing for layout in layouts)) for token in template.tokens]
