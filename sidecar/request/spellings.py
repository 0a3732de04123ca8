"""Every way in which a client asks for thinking: read in order of precedence, and written back as one."""

from dataclasses import dataclass, field
from typing import Any

from sidecar.body import Body, checked
from sidecar.engines.base import THINKING_KWARGS, thinking_kwargs
from sidecar.errors import RequestError
from sidecar.request.plan import Decision
from sidecar.request.profile import Profile
from sidecar.rules import EFFORTS

KWARGS = "chat_template_kwargs"
_KWARGS_ALIAS = "chat_template_args"
_TYPES = {"enabled": "on", "disabled": "off", "adaptive": "adaptive"}
_WORDS = {
    **_TYPES,
    **dict.fromkeys(("true", "on", "thinking"), "on"),
    **dict.fromkeys(("false", "off", "chat"), "off"),
    "auto": "adaptive",
}
_OBJECT_MEMBERS = ("type", "effort", "budget_tokens")


@dataclass(slots=True)
class Asked:
    """What a request says, strongest first."""

    modes: list[Decision] = field(default_factory=list)
    efforts: list[Decision] = field(default_factory=list)
    budgets: list[Decision] = field(default_factory=list)

    def add(self, claims: list[Decision], value: Any, name: str) -> None:
        if value is not None:
            claims.append(Decision(value, f"the request's {name}"))


def read_spellings(body: Body, *, strict: bool) -> Asked:
    """`strict`: a template argument with an unknown value is an error, rather than the template's own business."""
    asked = Asked()
    _read_root(body.get("thinking"), asked)
    holders = [(name, members) for name in (KWARGS, _KWARGS_ALIAS) if (members := body.get(name, dict))]
    for name, members in holders:
        for key in THINKING_KWARGS:
            asked.add(asked.modes, _mode(members.get(key), f"{name}.{key}", strict), f"{name}.{key}")
    reasoning = body.get("reasoning", dict) or {}
    for value, name in (
        (body.get("enable_thinking"), "enable_thinking"),
        (reasoning.get("enabled"), "reasoning.enabled"),
    ):
        asked.add(asked.modes, _mode(value, name, strict), name)

    efforts = [(body.get("reasoning_effort"), "reasoning_effort"), (reasoning.get("effort"), "reasoning.effort")]
    efforts += [(members.get("reasoning_effort"), f"{name}.reasoning_effort") for name, members in holders]
    for value, name in efforts:
        asked.add(asked.efforts, _effort(value, name), name)
    budget = body.get("thinking_token_budget", int)
    if budget is not None:  # -1 asks for no limit
        asked.budgets.append(Decision(budget if budget >= 0 else None, "the request's thinking_token_budget"))
    return asked


def _read_root(thinking: Any, asked: Asked) -> None:
    if thinking is None or isinstance(thinking, bool):
        asked.add(asked.modes, _mode(thinking, "thinking", True), "thinking")
        return
    if not isinstance(thinking, dict) or all(thinking.get(member) is None for member in _OBJECT_MEMBERS):
        raise RequestError("thinking must be true, false, or an object with type, effort or budget_tokens", "thinking")
    kind = checked(thinking.get("type"), str, "thinking.type")
    if kind is not None and kind not in _TYPES:
        raise RequestError("thinking.type must be enabled, disabled or adaptive", "thinking.type")
    effort = _effort(thinking.get("effort"), "thinking.effort")
    budget = checked(thinking.get("budget_tokens"), int, "thinking.budget_tokens")
    if budget is not None and budget < 0:
        raise RequestError("thinking.budget_tokens must be 0 or more", "thinking.budget_tokens")
    asked.add(asked.modes, _TYPES[kind] if kind else "off" if effort == "none" else "on", "thinking")
    asked.add(asked.efforts, effort, "thinking.effort")
    asked.add(asked.budgets, budget, "thinking.budget_tokens")


def _mode(value: Any, name: str, strict: bool) -> str | None:
    if value is None:
        return None
    if value in (True, False):
        return "on" if value else "off"
    mode = _WORDS.get(value.lower()) if isinstance(value, str) else None
    if mode is None and strict:
        raise RequestError(f"{name} must be true, false, enabled, disabled or adaptive", name)
    return mode


def _effort(value: Any, name: str) -> str | float | None:
    if type(value) in (int, float):  # SGLang also takes a fraction
        return float(value)
    word = checked(value, str, name)
    return word.lower() if word else None


def write_spellings(body: Body, profile: Profile, mode: str | None, effort: str | float | None) -> None:
    """Leave one account of thinking in a chat request, so that template, gate and parser cannot read different ones."""
    _write_switch(body, profile, mode)
    body.remove_members("reasoning", "enabled", "effort")
    effort = effort_to_send(profile, mode, effort)
    if effort is None:
        body.remove("reasoning_effort")
        return
    body.set("reasoning_effort", effort)
    reasoning = profile.syntax.reasoning
    if reasoning and reasoning.effort_kwarg and effort != "none":
        body.merge(KWARGS, {reasoning.effort_kwarg: effort})


def write_responses_spellings(body: Body, profile: Profile, mode: str | None, effort: str | float | None) -> None:
    """The same for /v1/responses, where the effort's place is in `reasoning`."""
    _write_switch(body, profile, mode)
    body.remove("reasoning_effort")
    body.remove_members("reasoning", "enabled", "effort")
    if (effort := effort_to_send(profile, mode, effort)) is not None:
        body.merge("reasoning", {"effort": effort})


def _write_switch(body: Body, profile: Profile, mode: str | None) -> None:
    if _KWARGS_ALIAS in body:
        body.set(KWARGS, {**(body.get(_KWARGS_ALIAS) or {}), **(body.get(KWARGS) or {})})
    body.remove(_KWARGS_ALIAS, "enable_thinking")
    body.remove_members(KWARGS, *THINKING_KWARGS, "reasoning_effort")
    if mode and profile["thinking_switch"] == "kwargs":
        body.merge(KWARGS, thinking_kwargs(mode))
    elif not body.get(KWARGS):
        body.remove(KWARGS)  # vLLM refuses template arguments for some tokenizers

    # Members that we do not know are a template's, and stay. SGLang reads an object with no type as on.
    root = body.get("thinking")
    extras = {key: value for key, value in root.items() if key not in _OBJECT_MEMBERS} if isinstance(root, dict) else {}
    if extras and mode in ("on", "off"):
        body.set("thinking", {"type": "enabled" if mode == "on" else "disabled", **extras})
    else:
        body.remove("thinking")


def effort_to_send(profile: Profile, mode: str | None, effort: str | float | None) -> str | float | None:
    """An effort that agrees with the mode, and that both the model's template and the engine accept."""
    switch, engine = profile["thinking_switch"], profile.engine
    if switch == "effort" and not profile.switchable:
        return None  # the tokenizer of a model with no switch refuses any effort
    if mode == "off":
        wanted = switch == "effort" or (switch == "kwargs" and effort == "none")
        return "none" if wanted and (not engine.efforts or "none" in engine.efforts) else None
    if mode == "adaptive" and switch == "kwargs":
        return None  # both engines would turn an effort into `enable_thinking: true`
    if effort is None or effort == "none":
        if switch != "effort" or mode is None:
            return None
        effort = "high"
    reasoning = profile.syntax.reasoning
    effort = _nearest(effort, reasoning.efforts if reasoning else (), fractions=not engine.efforts)
    return _nearest(effort, engine.efforts, fractions=False)


def _nearest(effort: str | float, accepted: tuple[str, ...], *, fractions: bool) -> str | float:
    """The closest level, the higher one on a tie. `fractions`: a number may stay one."""
    levels = [level for level in accepted if level in EFFORTS and level != "none"]
    if isinstance(effort, float) and levels and not fractions:
        return levels[int(min(max(effort, 0), 0.99) * len(levels))]
    if not isinstance(effort, str) or effort not in EFFORTS or not levels:
        return effort
    rank = EFFORTS.index
    return min(levels, key=lambda level: (abs(rank(level) - rank(effort)), -rank(level)))
