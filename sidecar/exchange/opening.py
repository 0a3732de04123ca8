"""Has the engine render a sample chat, to see whether a request's own template arguments switch thinking."""

import hashlib

from cachetools import TTLCache

from sidecar import jsonio
from sidecar.body import Body
from sidecar.engines import PROBE_TEXT
from sidecar.exchange.attempt import Attempt, Purpose, Steps
from sidecar.jsonio import Json, as_text
from sidecar.planner import Plan
from sidecar.planner.plan import BlockState
from sidecar.profile import generation_prompt

_SETTINGS = ("model", "thinking", "reasoning_effort", "chat_template", "chat_template_kwargs")

# By the digest of a sample. They expire, since the engine may come back with another template.
_prompt_ends: TTLCache[bytes, str] = TTLCache(maxsize=256, ttl=60)
_LONGEST_END = 1024  # characters


def unexpected_block(plan: Plan) -> Steps[BlockState | None]:
    """For a plan that has `doubted_block`. None if the prompt ends as expected, or the engine cannot say."""
    assert plan.request is not None and plan.doubted_block is not None
    chat = Body(plan.prerender.body if plan.prerender else plan.body)
    settings: Json = {name: raw for name in _SETTINGS if (raw := chat.raw(name)) is not None}
    sample = jsonio.dumps(settings | {"messages": [{"role": "user", "content": PROBE_TEXT}]})
    key = hashlib.blake2b(plan.request.engine.prompts["on"].encode() + sample).digest()
    end = _prompt_ends.get(key)
    if end is None:
        prompt = yield from _render(plan, sample)
        if PROBE_TEXT not in prompt:
            return None
        end = _prompt_ends[key] = generation_prompt(prompt)[-_LONGEST_END:]
    shown = BlockState.of(end, plan.doubted_block.reasoning)
    return None if shown is plan.doubted_block.expected else shown


def _render(plan: Plan, chat: bytes) -> Steps[str]:
    """Both engines have these routes. vLLM calls the text `prompt`, and SGLang `text`."""
    tokens = (yield from _ask(plan, "/tokenize", chat)).get("tokens")
    if not tokens:
        return ""
    question: Json = {"tokens": tokens, "skip_special_tokens": False}
    if plan.model:
        question["model"] = plan.model
    answer = yield from _ask(plan, "/detokenize", jsonio.dumps(question))
    return as_text(answer.get("prompt") or answer.get("text"))


def _ask(plan: Plan, path: str, question: bytes) -> Steps[Json]:
    arrival = yield Attempt(path, question, Purpose.RENDER, plan)
    return jsonio.object_in(arrival.body) or {}
