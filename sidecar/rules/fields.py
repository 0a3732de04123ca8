"""`field.PATH`: any member of a request that has no setting of its own, and that the sidecar does not own."""

import re

from sidecar.rules import nodes
from sidecar.rules.source import quoted

FIELD = "field."

_PATH = re.compile(r"[\w-]+(\.[\w-]+){0,15}")
_TEMPLATE_ARGUMENTS = ("chat_template_kwargs", "chat_template_args")

# The members from which thinking is decided, each with the setting that governs it.
_THINKING = {
    **dict.fromkeys(("thinking", "enable_thinking", "thinking_mode", "reasoning"), "thinking"),
    "reasoning_effort": "effort",
    "thinking_token_budget": "thinking_budget",
}
# What makes the request the one that it is, and what the sidecar sets so that it can read the reply.
_OWNED = frozenset(
    {
        *("model", "messages", "prompt", "input", "stream", "tools", "tool_choice", "response_format"),
        *("continue_final_message", "add_generation_prompt", "require_reasoning", "separate_reasoning"),
        *("include_reasoning", "skip_special_tokens", "include_stop_str_in_output", "no_stop_trim"),
    }
)


def is_field(setting: str) -> bool:
    return setting.startswith(FIELD)


def path_of(setting: str) -> list[str]:
    return setting.removeprefix(FIELD).split(".")


def refuse_owned(setting: str, word: nodes.Word) -> None:
    """No rule may name these, not even `drop`."""
    if not _PATH.fullmatch(setting.removeprefix(FIELD)):
        raise word.place.error(f"expected a path such as `field.priority` or `field.a.b`, found {quoted(word.text)}")
    member, *inner = path_of(setting)
    if member in _OWNED:
        raise word.place.error(f"the sidecar owns {member}, so no `field` rule can change it; remove this rule")
    if member in _TEMPLATE_ARGUMENTS:
        if not inner:
            raise word.place.error(f"{member} holds the thinking switch; name one key, as in chat_template_kwargs.KEY")
        member = inner[0]
    if member in _THINKING:
        raise word.place.error(f"{member} has a setting of its own; write a rule on `{_THINKING[member]}`")


def own_setting(setting: str) -> str:
    """The name that a setting for this member would have."""
    member, *inner = path_of(setting)
    if member in _TEMPLATE_ARGUMENTS:
        return f"chat_template_kwargs.{inner[0]}"
    return {"max_output_tokens": "max_tokens", "stop_sequences": "stop"}.get(member, member)
