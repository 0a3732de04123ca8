"""The response object: what it echoes of the request, and its usage."""

import time

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.responses.ids import new_response_id
from sidecar.body import Body
from sidecar.jsonio import Json, as_object
from sidecar.reply.events import Usage
from sidecar.reply.tally import counts_in

# The API requires every one of these, so where the request is silent its own defaults stand in.
_ECHOED: Json = {
    "instructions": None,
    "previous_response_id": None,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "disabled",
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "user": None,
    "safety_identifier": None,
    "prompt_cache_key": None,
}
_ECHOED_IF_GIVEN = ("prompt_cache_retention", "prompt_cache_options")
_REQUIRED_OF_A_FUNCTION = ("description", "parameters", "strict")
_FUNCTION = Raw(b'"function"')


def new_resource(body: Body, *, stored: bool) -> Json:
    """The response to a request that has been translated, before anything is generated.

    Both engines make a `request_id` the response's id. The store finds only the sidecar's own ids.
    """
    clients_id = None if stored else body.get("request_id", str)
    reasoning, text = as_object(body.get("reasoning")), as_object(body.get("text"))
    return {
        "id": clients_id or new_response_id(),
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "status": "in_progress",
        "model": body.get("model", str),
        "output": [],
        "usage": None,
        "error": None,
        "incomplete_details": None,
        "store": stored,
        "background": False,
        "service_tier": "default",
        "reasoning": {"effort": None, "summary": None, **reasoning},
        "text": {**text, "format": text.get("format") or {"type": "text"}},
        "tools": _echoed_tools(body.raw("tools")),
        **{name: body.raw(name) or default for name, default in _ECHOED.items()},
        **{name: value for name in _ECHOED_IF_GIVEN if (value := body.raw(name))},
    }


def usage_object(usage: Usage) -> Json:
    """Input is the first generation's, since agents compact their history by it."""
    prompt, total = counts_in(usage.first).prompt or 0, counts_in(usage.total)
    generated, reasoned = total.completion or 0, total.reasoning or 0
    cache = as_object(usage.first.get("prompt_tokens_details"))
    cached, written = cache.get("cached_tokens") or 0, cache.get("created_cache_tokens") or 0
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
        "output_tokens": generated,
        "output_tokens_details": {"reasoning_tokens": reasoned},
        "total_tokens": prompt + generated,
    }


def _echoed_tools(tools: Raw | None) -> Raw | list[Json]:
    if tools is None:
        return []
    echoed: list[Json] = jsonio.objects(tools)
    for tool in echoed:
        if tool.get("type") == _FUNCTION:
            tool.update({name: None for name in _REQUIRED_OF_A_FUNCTION if name not in tool})
    return Raw(jsonio.dumps(echoed))
