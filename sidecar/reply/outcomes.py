"""How a reply can go wrong, in the words of the log and the metrics."""

from collections.abc import Collection
from enum import StrEnum


class Fault(StrEnum):
    """When a reply has several, the earliest here is its outcome."""

    ENGINE_ERROR = "engine_error"
    LENGTH_IN_REASONING = "length_in_reasoning"
    CALL_CUT_OFF = "call_cut_off"
    CALL_MALFORMED = "call_malformed"
    CALL_INVALID = "call_invalid"
    REQUIRED_CALL_MISSING = "required_call_missing"
    ANSWER_INVALID = "answer_invalid"
    EMPTY_ANSWER = "empty_answer"
    MARKUP_IN_ANSWER = "markup_in_answer"
    MARKUP_RECOVERED = "markup_recovered"


def outcome_of(faults: Collection[str]) -> str:
    if faults:
        for fault in Fault:
            if fault in faults:
                return fault.value
    return "ok"
