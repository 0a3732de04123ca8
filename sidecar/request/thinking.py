"""Settles whether a request thinks: `force`, the request, `default`, the flag, the model's own; `limit` caps it."""

from dataclasses import dataclass

from sidecar.request.plan import Decision, Ledger, claim, ruled, strongest
from sidecar.request.profile import Profile
from sidecar.request.spellings import Asked
from sidecar.rules import EFFORTS, Policy

_MODES = ("off", "adaptive", "on")


@dataclass(frozen=True, slots=True)
class Thinking:
    mode: str | None
    """What `when thinking` sees. None for an unknown model of which nothing is asked."""
    written: str | None
    """What the engine is told; None when nobody chose."""
    acts: str | None
    """What the model then does. It differs from `mode` where a model is left to choose and cannot."""
    effort: str | float | None
    ruled: bool
    """Whether a rule or the flag has a say."""

    def policy(self, profile: Profile, tool_choice: str | None) -> Policy:
        return profile.scope.policy(self.mode, self.effort if isinstance(self.effort, str) else None, tool_choice)


def decide_thinking(
    asked: Asked, profile: Profile, flag: str | None, ledger: Ledger, override: Decision | None = None
) -> Thinking:
    policy = profile.scope.policy()
    effort = _decide_effort(asked, policy)
    claims = _claims(asked, policy, effort, flag)
    native, unasked = profile["native_thinking"], profile.unasked
    choice = strongest(*claims) if claims else None
    choice = _capped(choice, unasked, policy)
    if override:
        choice = strongest(override, choice) if choice else override

    own = Decision(unasked, f"native_thinking {native} ({profile.decisions['native_thinking'].why})")
    if choice is None:
        decision = own if native else Decision(None, "nothing asks for it")
    elif profile.switchable or unasked is None:
        decision = choice
    else:
        decision = strongest(own._replace(why=f"the model has no switch: {own.why}"), choice)
        ledger.unmet += unmet_thinking(profile)
    ledger.decisions["thinking"] = decision

    mode = decision.value
    if effort and mode == "off" and effort.value != "none":
        effort = strongest(Decision(None, "thinking is off"), effort)
    elif effort and mode != "off" and effort.value == "none":
        effort = strongest(Decision(None, f"thinking is {mode}"), effort)
    if effort:
        ledger.decisions["effort"] = effort
    has_say = flag is not None or any(
        setting in rules for rules in (policy.force, policy.default, policy.limit) for setting in ("thinking", "effort")
    )
    acts = unasked if mode == "adaptive" and unasked and profile["thinking_switch"] != "effort" else mode
    return Thinking(mode, mode if choice else None, acts, effort.value if effort else None, has_say)


def unmet_thinking(profile: Profile) -> list[str]:
    """The rules that ask a model with no switch for what it does not do."""
    does = profile.unasked
    if profile.switchable or does is None:
        return []
    policy = profile.scope.policy()
    unmet = []
    for strength, rules in (("force", policy.force), ("default", policy.default), ("limit", policy.limit)):
        rule = rules.get("thinking")
        if rule and rule.value != does and (strength != "limit" or _MODES.index(rule.value) < _MODES.index(does)):
            cause = f"{profile.model or 'the model'} has no thinking switch and stays {does}"
            unmet.append(f"{rule.origin}: {strength} thinking {rule.value}, but {cause}")
    return unmet


def _decide_effort(asked: Asked, policy: Policy) -> Decision | None:
    claims = [*claim(policy.force, "effort", "force"), *asked.efforts, *claim(policy.default, "effort", "default")]
    if not claims:
        return None
    effort = strongest(*claims)
    limit = policy.limit.get("effort")
    if limit and (effort.value not in EFFORTS or EFFORTS.index(effort.value) > EFFORTS.index(limit.value)):
        return strongest(ruled(limit, "limit"), effort)
    return effort


def _claims(asked: Asked, policy: Policy, effort: Decision | None, flag: str | None) -> list[Decision]:
    """An effort of `none` is a way to say off, and the request's other efforts a way to say on."""
    by_effort = [Decision("off" if effort.value == "none" else "on", effort.why)] if effort else []
    is_none = effort is not None and effort.value == "none"
    claims = claim(policy.force, "thinking", "force")
    if is_none and "effort" in policy.force:
        claims += by_effort
    claims += asked.modes
    if asked.efforts:
        claims += by_effort
    claims += claim(policy.default, "thinking", "default")
    if is_none:
        claims += by_effort
    if flag:
        claims.append(Decision(flag, "--default-thinking-mode"))
    return claims or by_effort


def _capped(choice: Decision | None, unasked: str | None, policy: Policy) -> Decision | None:
    caps = claim(policy.limit, "thinking", "limit")
    if (rule := policy.limit.get("effort")) and rule.value == "none":
        caps.insert(0, ruled(rule, "limit")._replace(value="off"))
    current = choice.value if choice else unasked or "on"
    if caps and _MODES.index(current) > _MODES.index(caps[0].value):
        return strongest(caps[0], choice) if choice else caps[0]
    return choice
