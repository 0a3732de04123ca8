"""A response that the engine made and keeps. Its `instructions` begin with the system prompt that a rule put there."""

from sidecar import jsonio
from sidecar.apis.native import with_echoes
from sidecar.rules import RuleSet
from sidecar.rules.settings import SYSTEM_PROMPT

_DATA = b"data: "


def system_prompts(rules: RuleSet) -> list[str]:
    """All of them, the longest first: a response does not say which rules it was made under."""
    blocks = (rules.own.top, *rules.own.models, *rules.own.aliased.values())
    values = {rule.value for block in blocks for rule in block.rules if rule.setting == SYSTEM_PROMPT}
    return sorted((value for value in values if isinstance(value, str) and value), key=len, reverse=True)


def without_system_prompts(reply: bytes, prompts: list[str]) -> bytes:
    """`reply` is a response, or all the events of its stream."""
    if reply.startswith(b"{"):
        return _stripped(reply, prompts)
    lines = reply.split(b"\n")
    return b"\n".join(
        _DATA + _stripped(line[len(_DATA) :], prompts) if line.startswith(_DATA) else line for line in lines
    )


def _stripped(data: bytes, prompts: list[str]) -> bytes:
    value = jsonio.object_in(data) or {}
    instructions = jsonio.as_object(value.get("response", value)).get("instructions")
    if not isinstance(instructions, str):
        return data
    for _ in ("forced", "default"):
        prompt = next((each for each in prompts if instructions.startswith(each)), None)
        if prompt is not None:
            instructions = instructions.removeprefix(prompt).removeprefix("\n\n")
    return with_echoes(data, {"instructions": instructions or None})
