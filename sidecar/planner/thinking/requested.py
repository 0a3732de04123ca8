"""Reads every way in which a client asks for thinking, in order of precedence."""

from typing import Any

from msgspec import Struct

from sidecar.body import Body, checked
from sidecar.engines import THINKING_KWARGS
from sidecar.errors import RequestError
from sidecar.jsonio import Json
from sidecar.profile import Decision, Profile, requested
from sidecar.rules import EFFORTS, KWARGS, Effort, Mode

KWARGS_ALIAS = "chat_template_args"
THINKING_MEMBERS = ("type", "effort", "budget_tokens")
REASONING_SWITCHES = ("enabled", "enable")
REASONING_EFFORTS = ("effort", "reasoning_effort")

# `between_tools` is a type of /v1/messages, which vLLM 0.35 reads as off.
_WORDS: dict[str, Mode] = {
    **dict.fromkeys(("enabled", "true", "on", "thinking", "yes", "y", "1"), "on"),
    **dict.fromkeys(("disabled", "between_tools", "false", "off", "chat", "no", "n", "0"), "off"),
    **dict.fromkeys(("adaptive", "auto"), "adaptive"),
}


class Asked(Struct):
    """What a request says about thinking. Each list has its strongest claim first."""

    modes: list[Decision] = []
    efforts: list[Decision] = []
    budgets: list[Decision] = []
    template_modes: list[Decision] = []
    """Those of `modes` that are in the template's own spelling."""
    arguments: Json = {}
    """The template's arguments, under either name."""
    root_effort: Effort | None = None
    """The effort in the place where the engine reads it on this route."""
    template_effort: Effort | None = None
    """An effort among the template's arguments that is none of the usual levels, and so the template's own."""
    engine_budget: Decision | None = None
    """A budget in a spelling of this engine alone."""


def read_asked(body: Body, profile: Profile, *, strict: bool) -> Asked:
    """`strict`: a template argument with an unknown value is an error, rather than the template's own business."""
    asked = Asked()
    if "thinking" in body:
        _read_thinking(body.get("thinking"), asked)
    holders = {name: members for name in (KWARGS, KWARGS_ALIAS) if (members := body.get(name, dict))}
    for holder, members in holders.items():
        asked.arguments = {**members, **asked.arguments}
        earlier = len(asked.modes)
        for key in THINKING_KWARGS:
            _add_mode(asked, members.get(key), f"{holder}.{key}", strict)
        asked.template_modes += asked.modes[earlier:]
    _add_mode(asked, body.get("enable_thinking"), "enable_thinking", strict)
    asked.root_effort = add_effort(asked, body.get("reasoning_effort"), "reasoning_effort")
    _read_reasoning(body.get("reasoning"), asked, strict)
    for holder, members in holders.items():
        for key in effort_arguments(profile):
            effort = add_effort(asked, _in_usual_words(members.get(key), profile), f"{holder}.{key}")
            if effort is not None and effort not in EFFORTS:
                asked.template_effort = effort

    if (tokens := body.get("thinking_token_budget", int)) is not None:
        asked.budgets.append(_budget(tokens, "thinking_token_budget"))
    if own := profile.engine.spelling.own_budget(body):
        name, tokens = own
        asked.engine_budget = _budget(tokens, name)
    return asked


def _in_usual_words(effort: Any, profile: Profile) -> Any:
    reasoning = profile.syntax.reasoning
    if reasoning and reasoning.off_effort and effort == reasoning.off_effort:
        return "none"
    return effort


def effort_arguments(profile: Profile) -> tuple[str, ...]:
    """The template's arguments that hold an effort."""
    reasoning = profile.syntax.reasoning
    if reasoning and reasoning.effort_kwarg:
        return "reasoning_effort", reasoning.effort_kwarg
    return ("reasoning_effort",)


def add_effort(asked: Asked, value: Any, name: str) -> Effort | None:
    if value is None:
        return None
    effort = _effort(value, name)
    if effort is not None:
        asked.efforts.append(requested(effort, name))
    return effort


def _read_thinking(thinking: Any, asked: Asked) -> None:
    if not isinstance(thinking, dict):
        _add_mode(asked, thinking, "thinking", strict=True)
        return
    effort = add_effort(asked, thinking.get("effort"), "thinking.effort")
    kind = thinking.get("type")
    if kind is None:  # as SGLang 1.0.1 reads it
        kind = "disabled" if effort == "none" else "enabled"
    mode = _mode(kind)
    if mode is None:
        raise RequestError("thinking.type must be enabled, disabled or adaptive", "thinking.type")
    asked.modes.append(requested(mode, "thinking"))
    if (tokens := checked(thinking.get("budget_tokens"), int, "thinking.budget_tokens")) is not None:
        asked.budgets.append(_budget(tokens, "thinking.budget_tokens"))


def _read_reasoning(reasoning: Any, asked: Asked, strict: bool) -> None:
    if isinstance(reasoning, dict):
        for key in REASONING_SWITCHES:
            _add_mode(asked, reasoning.get(key), f"reasoning.{key}", strict)
        for key in REASONING_EFFORTS:
            add_effort(asked, reasoning.get(key), f"reasoning.{key}")
    elif reasoning in EFFORTS:
        add_effort(asked, reasoning, "reasoning")
    else:
        _add_mode(asked, reasoning, "reasoning", strict=True)


def _add_mode(asked: Asked, value: Any, name: str, strict: bool) -> None:
    if value is None:
        return
    # Clients also put the object that `thinking` takes where a switch belongs.
    mode = _mode(value.get("type") if isinstance(value, dict) else value)
    if mode is not None:
        asked.modes.append(requested(mode, name))
    elif strict:
        raise RequestError(f"{name} must be true, false, enabled, disabled or adaptive", name)


def _mode(value: Any) -> Mode | None:
    if value in (True, False):
        return "on" if value else "off"
    return _WORDS.get(value.lower()) if isinstance(value, str) else None


def _effort(value: Any, name: str) -> Effort | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    word = (checked(value, str, name) or "").lower()
    if word == "off":  # SGLang 1.0.1 reads it as none
        return "none"
    return word or None


def _budget(tokens: int, name: str) -> Decision:
    if tokens < 0:  # which asks for no limit
        return requested(None, name)
    return requested(tokens, name)
