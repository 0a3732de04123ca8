"""What a streamed and a whole chat reply share: the choices, their faults, and the second try for a missing call."""

from typing import Any

from sidecar.jsonio import Json
from sidecar.request import Amendments, Plan, Reading, plan_attempt
from sidecar.request.plan import SecondTry
from sidecar.response.choice import Choice
from sidecar.response.rewriter import Rewriter


class ChatRewriter(Rewriter):
    def __init__(self, plan: Plan, reading: Reading, max_held: int) -> None:
        super().__init__()
        self._request = plan.request
        self._alias = plan.alias
        self._route = plan.route
        self._reading = reading
        self._max_held = max_held
        self._may_retry = plan.retry
        self._choices: dict[int, Choice] = {}
        """By the index that the engine uses in the reply being read."""
        self._missing: dict[int, Choice] = {}
        """The first reply's choices that ended without the required call."""
        self._second: Reading | None = None
        self._first_usage: Json | None = None
        self._resumed = False

    def resume(self) -> None:
        super().resume()
        assert self._second is not None
        self._reading, self._choices, self._resumed = self._second, {}, True

    def _choice(self, index: int) -> Choice:
        if (choice := self._choices.get(index)) is None:
            mute = self._resumed and self._missing[self._client_index(index)].has_content
            choice = Choice(self._reading, self._max_held, keeps_reasoning=self._may_retry is not None, mute=mute)
            self._choices[index] = choice
        return choice

    def _client_index(self, index: int) -> int:
        return sorted(self._missing)[index] if self._resumed else index

    def _settle(self, index: int, choice: Choice) -> bool:
        """Count a finished choice. False if it waits for a second try."""
        faults = choice.faults()
        if choice.parser_failed:
            self.notes.add("parser_fault")
        elif (
            self._may_retry and choice.finish_reason == "stop" and not choice.has_calls and "call_cut_off" not in faults
        ):
            self._missing[index] = choice
            return False
        self.faults |= faults
        return True

    def _prepare_retry(self) -> bool:
        """Set `retry` to ask again for the missing calls. False if too little is left of `max_tokens`."""
        retry, self._may_retry = self._may_retry, None
        assert retry is not None
        left = (
            None if retry.max_tokens is None else retry.max_tokens - max(map(self._tokens_used, self._missing.values()))
        )
        if left is not None and left < 1:
            return False
        # One prompt serves all the choices, so it can hold their reasoning only if there is just one.
        reasoning = "".join(next(iter(self._missing.values())).reasoning or ()) if len(self._missing) == 1 else ""
        assert self._request is not None
        plan = plan_attempt(self._request, Amendments(SecondTry(reasoning, len(self._missing), left)))
        self.retry, self._second = plan.body, plan.reading
        self.notes.add("retried")
        return True

    def _abandon_retry(self) -> None:
        if self.retry is not None:
            self.notes.add("retry_failed")
        self.retry = None
        for choice in self._missing.values():
            self.faults |= choice.faults()

    def _tokens_used(self, choice: Choice) -> int:
        """Usage is a sum over the choices. For one of several, its size in bytes bounds its tokens from above."""
        total = (self._first_usage or {}).get("completion_tokens")
        reasoning = "".join(choice.reasoning or ())
        by_size = choice.size - len(reasoning) + len(reasoning.encode(errors="replace")) + 1
        if not isinstance(total, int):
            return by_size
        return total if len(self._choices) == 1 else min(total, by_size)

    def _usage(self, usage: Any) -> Any:
        """The usage of both tries."""
        return _added(self._first_usage, usage) if self._resumed else usage


def _added(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _added(first.get(key), second.get(key)) for key in {**first, **second}}
    if type(first) is int and type(second) is int:
        return first + second
    return first if second is None else second
