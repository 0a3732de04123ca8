"""Watches reasoning as it streams, for a reason to end it."""

from sidecar.planner.plan import Retry
from sidecar.recovery import BUDGET, LOOP, Recovery
from sidecar.reply.runaways.loops import WINDOW, repeated_unit
from sidecar.reply.transcript import Transcript

CHUNKS_BETWEEN_LOOKS = 64
_LEAST_NEW_TEXT = 256
_MOST_TOKENS_IN_A_CHUNK = 64  # under speculative decoding or a stream interval, a chunk holds several


class ReasoningWatch:
    """It looks at the same chunks whether or not the fast path takes the others, so both end at the same place."""

    __slots__ = ("_budget", "_for_loops", "_seen")

    def __init__(self, retry: Retry | None) -> None:
        self._budget = retry.budget.tokens if retry and retry.budget else None
        self._for_loops = retry is not None and LOOP in retry.recoveries
        self._seen = 0

    def chunks_to_skip(self, transcript: Transcript) -> int:
        """How many more may pass unseen."""
        until_next = CHUNKS_BETWEEN_LOOKS - transcript.chunks % CHUNKS_BETWEEN_LOOKS
        if self._budget is None:
            return until_next - 1
        return min(until_next - 1, max(self._budget - transcript.tokens - 1, 0) // _MOST_TOKENS_IN_A_CHUNK)

    def verdict(self, transcript: Transcript) -> Recovery | None:
        """After a chunk that leaves the model in its reasoning."""
        if self._budget is not None and transcript.tokens >= max(self._budget, 1):
            return BUDGET
        is_due = transcript.chunks % CHUNKS_BETWEEN_LOOKS == 0
        if is_due and transcript.reasoning.length - self._seen >= _LEAST_NEW_TEXT and self.sees_loop(transcript):
            return LOOP
        return None

    def sees_loop(self, transcript: Transcript) -> bool:
        self._seen = transcript.reasoning.length
        return self._for_loops and repeated_unit(transcript.reasoning.tail(WINDOW)) is not None
