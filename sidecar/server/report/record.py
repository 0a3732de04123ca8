"""What is known about one request, for its log line and the metrics."""

import random
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from time import perf_counter

from sidecar.apis.routing import COUNT_TOKENS
from sidecar.planner import PLANNED_ROUTES, Decision, Plan

_PLAIN_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)
_ROUTES_WITH_CLIENTS_PROMPT = ("/v1/completions", "/generate")
_DELIVERED = ("ok", "markup_recovered")
_OF_MENDS = frozenset({"calls_repeated", "blank_answer_ended"})

FAILURE_NOTES = frozenset({"retry_failed", "parser_fault", "empty_answer"})
"""The outcome of a reply with one of these may still be `ok`."""
KEY_REFUSED = (401, 403)
TURN_RESULTS = ("clean", "mended", "recovered", "failed")


@dataclass(slots=True)
class Record:
    method: str
    given_id: str | None
    """The client's `X-Request-Id`."""
    path: str = ""
    planned: bool = False
    asks_for_turn: bool = False
    model: str = ""
    status: int = 0
    outcome: str = "ok"
    notes: Collection[str] = ()
    cause: str = ""
    """Why it failed, in the sidecar's own words: never a client's or an engine's text."""
    delivered: bool = False
    """The client has been sent all that it needs, so its leaving is no longer an outcome."""
    began: float = field(default_factory=perf_counter)
    first_token: float = 0.0
    overhead: float = 0.0
    id: str = ""
    traceparent: str | None = None
    rules: str = ""
    """The hash of the rules that it was planned under."""
    caller: str | None = None
    thinking: Decision | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    recovery_tokens: int | None = None
    """The completion tokens of a second generation. None: none ran."""
    finish: str | None = None
    attempts: int = 0
    capture: str = ""
    """The name of its file in the `--capture` folder."""

    def note_plan(self, plan: Plan) -> None:
        self.planned, self.model = True, plan.model_label
        self.asks_for_turn = plan.route in PLANNED_ROUTES and self.path != COUNT_TOKENS
        if plan.route not in _ROUTES_WITH_CLIENTS_PROMPT:
            self.thinking = plan.decisions.get("thinking")
        self.caller = plan.caller or self.caller

    def turn_result(self) -> str | None:
        """One of `TURN_RESULTS`. None: it asked for no generation, it was a stranger's, or its client left."""
        is_turn = self.planned and self.asks_for_turn and self.outcome != "refused"
        if not is_turn or self.outcome == "client_closed" or self.status in KEY_REFUSED:
            return None
        if self.outcome not in _DELIVERED or not FAILURE_NOTES.isdisjoint(self.notes):
            return "failed"
        if self.recovery_tokens is not None:
            return "recovered"
        if self.outcome != "ok" or any(note.startswith("mended_") or note in _OF_MENDS for note in self.notes):
            return "mended"
        return "clean"

    def identify(self, engine_id: str | None = None) -> str:
        """Settle on the client's id, else the engine's, else a new one."""
        if not self.id:
            offered = self.given_id or engine_id
            if offered and _PLAIN_ID.fullmatch(offered):
                self.id = offered
            else:
                self.id = f"{random.getrandbits(64):016x}"
        return self.id

    def fail(self, outcome: str, cause: str = "") -> None:
        self.outcome, self.cause = outcome, cause
