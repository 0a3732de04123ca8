"""Has the engine's tokenizer count what its usage left out."""

from sidecar import jsonio
from sidecar.body import Body
from sidecar.exchange.attempt import Attempt, Purpose
from sidecar.request import Plan
from sidecar.response.tally import Tally, Uncounted

_PROMPT_MEMBERS = ("model", "messages", "tools", "chat_template_kwargs")
_CONTINUING = ("continue_final_message", "add_generation_prompt")


def counting_attempt(plan: Plan, tally: Tally, what: Uncounted) -> Attempt | None:
    """`plan` is that of the generation which `tally` is of. None if its engine is not known to count."""
    route = plan.reading.style.tokenize_route if plan.reading else None
    if route is None:
        return None
    if what is Uncounted.REASONING:
        model = plan.decisions["model"].value
        body = jsonio.dumps({"model": model, "prompt": tally.reasoning_text, "add_special_tokens": False})
    else:
        chat = Body(plan.body)
        body = jsonio.dumps({name: chat.raw(name) for name in (*_PROMPT_MEMBERS, *_CONTINUING) if name in chat})
    return Attempt(route, body, Purpose.COUNT, plan)


def read_count(reply: bytes) -> int | None:
    try:
        count = jsonio.loads(jsonio.members(reply)["count"])
    except (KeyError, ValueError, RecursionError):
        return None
    return count if type(count) is int and count >= 0 else None
