"""The recoveries: each is one way in which a second generation supplies what the first left out.

`planner/chat/recoveries.py` arms a request with them, and `reply/client_choice.py` sees that one is needed.
All other code reads a Recovery's fields, and never asks which one it is.
"""

from dataclasses import dataclass
from enum import Enum, auto


class Prompt(Enum):
    """What the second generation's prompt keeps of the first generation."""

    NOTHING = auto()
    """The model begins again, reasoning and all."""
    REASONING_IF_NO_SWITCH = auto()
    """Thinking is switched off where the model has a switch, which puts a grammar in force at once."""
    REASONING = auto()
    REASONING_WITHOUT_LOOP = auto()
    REASONING_AND_BUDGET_MESSAGE = auto()
    REASONING_AND_TEXT_BEFORE_CALLS = auto()


class Delivery(Enum):
    """What the client gets of the second generation."""

    ANSWER = auto()
    """Its text and calls. The client has had the reasoning, and that is closed."""
    CALLS = auto()
    """Its calls and its finish, and its text unless the client has had the first one's."""
    REWRITTEN_CALLS = auto()
    """Its calls, each in the place of a bad one. They are forced, under their tools' exact schemas."""
    WHOLE_REPLY = auto()
    """All of it, in place of the first."""


@dataclass(frozen=True, slots=True, eq=False)
class Recovery:
    note: str
    """For the log and the metrics."""
    option: str | None
    """The rule option whose value `pass` turns it off."""
    prompt: Prompt
    delivery: Delivery
    ends_reasoning: bool = False
    """The sidecar watches the reasoning as a stream, and ends it."""
    withholds_stops: bool = False
    """The second request lacks the stop strings, which the sidecar then looks for in the answer."""

    @property
    def resumes(self) -> bool:
        """Whether the second generation begins after the reasoning."""
        return self.prompt is not Prompt.NOTHING

    @property
    def rewrites_calls(self) -> bool:
        return self.delivery is Delivery.REWRITTEN_CALLS


MISSING_CALL = Recovery("retried", "on_missing_call", Prompt.REASONING_IF_NO_SWITCH, Delivery.CALLS)
BAD_CALL = Recovery("retried_bad_call", "on_bad_call", Prompt.REASONING_AND_TEXT_BEFORE_CALLS, Delivery.REWRITTEN_CALLS)
EMPTY_ANSWER = Recovery("retried_empty_answer", "on_empty_answer", Prompt.REASONING, Delivery.ANSWER)
LOOP = Recovery("loop_closed", "on_loop", Prompt.REASONING_WITHOUT_LOOP, Delivery.ANSWER, ends_reasoning=True)
BUDGET = Recovery("budget_closed", None, Prompt.REASONING_AND_BUDGET_MESSAGE, Delivery.ANSWER, ends_reasoning=True)
PAST_STOP = Recovery("retried_past_stop", None, Prompt.NOTHING, Delivery.WHOLE_REPLY, withholds_stops=True)
