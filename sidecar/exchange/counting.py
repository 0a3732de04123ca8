"""Has the engine's tokenizer count what its usage left out."""

from sidecar import jsonio
from sidecar.body import Body
from sidecar.exchange.attempt import Attempt, Purpose
from sidecar.exchange.refusals import RefusedAdditions
from sidecar.request import Plan
from sidecar.response.assembler import Assembler
from sidecar.response.tally import Tally, Uncounted

_PROMPT_MEMBERS = (
    *("model", "messages", "tools", "chat_template_kwargs"),
    *("continue_final_message", "add_generation_prompt"),
)
_CANNOT_COUNT = (404, 405, 500)  # the last is SGLang 0.5.9's, for a tokenizer that states no longest length


class Count:
    """One question to the tokenizer. Whatever comes of it, the tally no longer lacks that figure afterwards."""

    def __init__(self, attempt: Attempt, tally: Tally, what: Uncounted, memory: RefusedAdditions) -> None:
        self.attempt = attempt
        self._tally = tally
        self._what = what
        self._memory = memory

    def answered(self, status: int, reply: bytes) -> None:
        if status in _CANNOT_COUNT:
            self._memory.note_cannot_count(self.attempt.plan)
        self._tally.counted[self._what] = _count_in(reply)


def next_count(plan: Plan, reply: Assembler, memory: RefusedAdditions) -> Count | None:
    """For the generation that has just ended, whose plan this is. What the engine cannot count is estimated."""
    while what := reply.uncounted():
        route = plan.reading.style.tokenize_route if plan.reading else None
        if route is not None and memory.can_count(plan):
            attempt = Attempt(route, _question(plan, reply.tally, what), Purpose.COUNT, plan)
            return Count(attempt, reply.tally, what, memory)
        reply.tally.counted[what] = None
    return None


def _question(plan: Plan, tally: Tally, what: Uncounted) -> bytes:
    if what is Uncounted.REASONING:
        model = plan.decisions["model"].value
        return jsonio.dumps({"model": model, "prompt": tally.reasoning_text, "add_special_tokens": False})
    chat = Body(plan.body)
    return jsonio.dumps({name: chat.raw(name) for name in _PROMPT_MEMBERS if name in chat})


def _count_in(reply: bytes) -> int | None:
    try:
        count = jsonio.loads(jsonio.members(reply)["count"])
    except (KeyError, ValueError, RecursionError):
        return None
    return count if type(count) is int and count >= 0 else None
