"""What a saved row shows of a reply that has no markers: whether it was cut, and whether it began by thinking."""

from typing import Any

from sidecar.engines import THINKING_KWARGS
from sidecar.formats import ReasoningFormat
from sidecar.jsonio import as_object, as_objects
from sidecar.profile import block_state
from sidecar.rules import KWARGS
from sidecar.rules.settings import DETAILS

WRAPPERS = ("request", "response", "body")
"""Where batch output and request logs keep a request or a response."""

_CUTS = ("length", "abort")
_OFF = (False, "disabled", "none")
_ON = (True, "enabled")


def was_cut(holder: dict[str, Any]) -> bool:
    """`holder` is a choice, a message, or a result of SGLang's /generate, which keeps an object in `meta_info`."""
    reason = holder.get("finish_reason") or as_object(holder.get("meta_info")).get("finish_reason")
    return (reason.get("type") if isinstance(reason, dict) else reason) in _CUTS


def began_by_thinking(row: dict[str, Any], reasoning: ReasoningFormat, prompt_opens: bool) -> bool | None:
    """None if the row does not show it. It does by the prompt's end, by the request's switch, or by its details.

    `prompt_opens`: with thinking on, the model's prompt opens the block. Other models open it themselves.
    """
    signs = [_shown_by_details(row), _shown_by_prompt(row, reasoning), _shown_by_switch(row, prompt_opens)]
    wrapped = [row[name] for name in WRAPPERS if isinstance(row.get(name), dict)]
    signs += [began_by_thinking(each, reasoning, prompt_opens) for each in wrapped]
    return next((sign for sign in signs if sign is not None), None)


def _shown_by_details(reply: dict[str, Any]) -> bool | None:
    """The sidecar saw the prompt. It has split a chat already, whose generations have no `message`."""
    generations = as_objects(as_object(reply.get(DETAILS)).get("generations"))
    if generations and all("message" not in each for each in generations):
        return False
    thought = {bool(as_object(each["message"]).get("reasoning_content")) for each in generations if each.get("message")}
    return thought.pop() if len(thought) == 1 else None


def _shown_by_prompt(request: dict[str, Any], reasoning: ReasoningFormat) -> bool | None:
    is_result = "meta_info" in request or "finish_reason" in request
    prompt = request.get("prompt") or (None if is_result else request.get("text"))
    prompts = prompt if isinstance(prompt, list) else [prompt]
    states = {block_state(each, reasoning) if isinstance(each, str) else None for each in prompts}
    if states == {"open"}:
        return True
    return False if states == {"closed"} else None


def _shown_by_switch(request: dict[str, Any], prompt_opens: bool) -> bool | None:
    arguments = as_object(request.get(KWARGS))
    switches = [arguments.get(name) for name in THINKING_KWARGS]
    switches += [request.get("reasoning_effort"), as_object(request.get("thinking")).get("type")]
    if any(switch in _OFF for switch in switches):
        return False
    may_continue = request.get("continue_final_message") or request.get("add_generation_prompt") is False
    return True if prompt_opens and not may_continue and any(switch in _ON for switch in switches) else None
