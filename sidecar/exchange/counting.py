"""Has the engine's tokenizer count what its usage left out."""

from sidecar import jsonio
from sidecar.body import Body
from sidecar.exchange.attempt import Attempt, Purpose, Steps
from sidecar.planner import Plan
from sidecar.planner.estimates import estimated_prompt_tokens
from sidecar.reply.assembler import Assembler
from sidecar.reply.tally import Tally, Uncounted


def count_missing_tokens(plan: Plan, assembler: Assembler) -> Steps[None]:
    """For the generation that has just ended, whose plan this is. What the engine cannot count is estimated."""
    tally = assembler.tally
    if tally.lacks_usage and not tally.estimated_prompt:
        _estimate_prompt(plan, tally)
        tally.longest_choice = plan.length or tally.longest_choice
    route = plan.parse_options.style.tokenize_route if plan.parse_options else None
    while what := assembler.uncounted():
        if route is None:
            tally.counted[what] = None
        else:
            arrival = yield Attempt(route, _question(plan, tally, what), Purpose.COUNT, plan)
            tally.counted[what] = _count_in(arrival.body)


def _estimate_prompt(plan: Plan, tally: Tally) -> None:
    tally.estimated_prompt = estimated_prompt_tokens(_question(plan, tally, Uncounted.PROMPT))
    truncated_to = Body(plan.body).get("truncate_prompt_tokens")
    if isinstance(truncated_to, int) and truncated_to > 0:
        tally.longest_prompt = truncated_to


def _question(plan: Plan, tally: Tally, what: Uncounted) -> bytes:
    if what is Uncounted.PROMPT:
        assert plan.request is not None
        return jsonio.dumps(plan.request.engine.spelling.prompt_members(Body(plan.body)))
    text = tally.reasoning_text if what is Uncounted.REASONING else tally.text_after_reasoning
    return jsonio.dumps({"model": plan.model, "prompt": text, "add_special_tokens": False})


def _count_in(reply: bytes) -> int | None:
    try:
        count = jsonio.loads(jsonio.members(reply)["count"])
    except (KeyError, ValueError, RecursionError):
        return None
    return count if type(count) is int and count >= 0 else None
