"""What the Responses and Messages translations do alike."""

from collections.abc import Collection, Iterable

from sidecar.formats import Tool, Toolbox
from sidecar.jsonio import Json
from sidecar.profile.profile import Profile

ONLY_CHATS = (
    *("n", "logprobs", "prompt_logprobs", "echo", "use_beam_search", "functions", "function_call"),
    *("max_completion_tokens", "response_format", "reasoning_effort", "separate_reasoning"),
    *("continue_final_message", "add_generation_prompt"),
)
"""Members that the engines' own routes ignore in both APIs, and that would take effect in the chat."""


def continuing(prefill: Json, reasoning_field: str, profile: Profile) -> Json:
    """The members that make the model go on with the answer in `prefill`, which is the last message.

    SGLang 1.0.1 pastes it after a prompt that may have opened a reasoning block.
    """
    if profile.engine.appends_continuation and profile.syntax.reasoning is not None:
        prefill.setdefault(reasoning_field, "\n")  # finished reasoning makes the planner close the block
    return {"continue_final_message": True, "add_generation_prompt": False}


def mistakable(deferred: Collection[str], offered: Iterable[str]) -> list[str]:
    """The deferred tools that have to be offered too, since a call to one would pass for a misspelt call to another."""
    if not deferred:
        return []
    toolbox = Toolbox([Tool(name, None) for name in offered])
    return [name for name in deferred if toolbox.name_meant(name) is not None]
