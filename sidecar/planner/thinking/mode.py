"""Settles whether a request thinks: `force`, the request, `default`, the flag, the model's own; `limit` caps it."""

from collections.abc import Mapping

from msgspec import Struct, structs

from sidecar.errors import RequestError
from sidecar.planner.context import Context
from sidecar.planner.plan import AdditionKind, BlockState
from sidecar.planner.thinking.efforts import exceeds
from sidecar.planner.thinking.requested import Asked
from sidecar.profile import Decision, Profile, RequestSource, claim, generation_prompt, requested, ruled, strongest
from sidecar.rules import KWARGS, ChoiceKind, Effort, Mode, Policy, Ruled, Situation, Strength

SHOWN_BY_PROMPT = "the prompt under the request's template arguments"

_MODES = ("off", "adaptive", "on")  # from the least thinking to the most
_NO_RULES = Policy({}, {}, {})


class Thinking(Struct, frozen=True):
    decision: Decision
    mode: Mode | None
    """What `when thinking` sees. None for an unknown model of which nothing is asked."""
    written: Mode | None
    """What the engine is told; None when nobody chose."""
    acts: Mode | None
    """What the model then does. It differs from `mode` where a model is left to choose and cannot."""
    effort: Effort | None
    ruled: bool
    """Whether a rule or the flag has a say."""


def can_write_switch(context: Context) -> bool:
    """False once the engine has refused the sidecar's spelling of the switch, unless a rule insists on it."""
    profile = context.profile
    kind = AdditionKind.EFFORT if profile.thinking_switch == "effort" else AdditionKind.THINKING
    return profile.binds_thinking or not context.withholds(kind)


def decide_thinking(context: Context, asked: Asked, override: Decision | None = None) -> Thinking:
    """`override` beats every rule and the request."""
    profile, ledger = context.profile, context.ledger
    policy, flag = profile.scope.policy(), context.default_thinking
    if not can_write_switch(context):
        asked, policy, flag, override = _unaided(asked, profile), _NO_RULES, None, None

    if shown := shown_mode(context):
        _refuse_way_round(shown, policy)
        if shown == "on":  # so that the switches which the engine's gate and parser read agree with the prompt
            asked = structs.replace(
                asked, modes=[Decision(shown, SHOWN_BY_PROMPT, RequestSource(KWARGS)), *asked.modes]
            )

    effort = _decide_effort(asked, policy)
    claims = _claims(asked, policy, effort, flag)
    if cap := _exceeded_cap(claims, profile.unasked, policy):
        claims = [cap, strongest(*claims)] if claims else [cap]
    if override:
        claims = [override, *claims]
    decision = _as_the_model_allows(claims, profile)
    if claims:
        ledger.unmet += unmet_thinking(profile)
    ledger.decisions["thinking"] = decision

    mode: Mode | None = decision.value
    if effort is None and mode == "on":
        effort = _limit_on_own_effort(profile, policy)
    if effort:
        if (effort.value == "none") != (mode == "off"):
            effort = strongest(Decision(None, f"thinking is {mode}"), effort)
        ledger.decisions["effort"] = effort
    acts = mode
    if mode == "adaptive" and profile.unasked and profile.thinking_switch != "effort":
        acts = profile.unasked
    return Thinking(
        decision=decision,
        mode=mode,
        written=mode if claims else None,
        acts=acts,
        effort=effort.value if effort else None,
        ruled=context.default_thinking is not None or profile.rules_thinking,
    )


def shown_mode(context: Context) -> Mode | None:
    """What an unexpected end of the prompt means."""
    shown, reasoning = context.amendments.shown_block, context.profile.syntax.reasoning
    if shown is None or reasoning is None:
        return None
    if shown is not BlockState.ABSENT:
        return "on" if shown is BlockState.OPEN else "off"
    usual = {BlockState.of(generation_prompt(prompt), reasoning) for prompt in context.engine.prompts.values()}
    return "off" if BlockState.OPEN in usual else "on"


def _refuse_way_round(shown: Mode, policy: Policy) -> None:
    """No rule can overrule an argument whose name is unknown, and to drop them all would change the prompt."""
    forced = _rule_claims(policy.force, "force")
    if forced and forced[0].value not in (shown, "adaptive"):
        rule: Decision | None = forced[0]
    else:
        rule = _exceeded_cap([Decision(shown, SHOWN_BY_PROMPT)], None, policy)
    if rule and rule.value != "adaptive":
        cause = f"an argument in {KWARGS} turns thinking {shown}, but this server's rules keep it {rule.value}"
        raise RequestError(f"{cause}: remove that argument", KWARGS)


def select_policy(context: Context, thinking: Thinking, kind: ChoiceKind, *, names_choice: bool) -> Policy:
    """The rules whose `when` holds. `names_choice`: the request has a `tool_choice`."""
    if names_choice:
        decision = Decision(kind, "the request's tool_choice", RequestSource("tool_choice"))
    else:
        decision = Decision(kind, "the request's tools, or their absence", RequestSource("tools"))
    context.ledger.decisions["tool_choice"] = decision
    effort = thinking.effort if isinstance(thinking.effort, str) else None
    context.situation = Situation(thinking.mode, effort, kind)
    return context.profile.scope.policy(*context.situation)


def unmet_thinking(profile: Profile) -> list[str]:
    """The rules that ask a model with no switch for what it does not do."""
    does = profile.unasked
    if profile.switchable or does is None:
        return []
    policy = profile.scope.policy()
    cause = f"{profile.model or 'the model'} has no thinking switch and stays {does}"
    unmet = []
    for strength, rules in (("force", policy.force), ("default", policy.default), ("limit", policy.limit)):
        rule = rules.get("thinking")
        if rule is None or rule.value == does:
            continue
        if strength != "limit" or _thinks_more(does, rule.value):
            unmet.append(
                f"{rule.origin}: {strength} thinking {rule.value}, but {cause}: remove the rule for this model"
            )
    return unmet


def _unaided(asked: Asked, profile: Profile) -> Asked:
    """What takes effect of a request when the sidecar writes no switch."""
    efforts = []
    if asked.root_effort is not None:
        efforts.append(requested(asked.root_effort, "reasoning_effort"))
    if profile.thinking_switch == "effort":
        return Asked(efforts=efforts)
    return Asked(modes=asked.template_modes, efforts=efforts)


def _decide_effort(asked: Asked, policy: Policy) -> Decision | None:
    claims = [*claim(policy.force, "effort", "force"), *asked.efforts, *claim(policy.default, "effort", "default")]
    if not claims:
        return None
    effort = strongest(*claims)
    limit = policy.limit.get("effort")
    if limit and exceeds(effort.value, limit.value):
        return strongest(ruled(limit, "limit"), effort)
    return effort


def _limit_on_own_effort(profile: Profile, policy: Policy) -> Decision | None:
    """A model that is told no effort may use its highest. One with no known levels may take no effort at all."""
    limit = policy.limit.get("effort")
    if limit is None or limit.value == "none":
        return None
    if any(exceeds(level, limit.value) for level in profile.efforts or profile.template_efforts):
        return ruled(limit, "limit")
    return None


def _claims(asked: Asked, policy: Policy, effort: Decision | None, flag: str | None) -> list[Decision]:
    """An effort of `none` is a way to say off. Any other says on if the request names it, or if nothing else speaks."""
    by_effort = []
    if effort:
        by_effort.append(effort.implying("off" if effort.value == "none" else "on"))
    claims = _rule_claims(policy.force, "force") + asked.modes
    if asked.efforts:
        claims += by_effort
    claims += _rule_claims(policy.default, "default")
    if flag:
        claims.append(Decision(flag, "--default-thinking-mode"))
    return claims or by_effort


def _rule_claims(rules: Mapping[str, Ruled], strength: Strength) -> list[Decision]:
    """Of `thinking` and `effort none`, the rule in the narrower block comes first; in one block, `thinking`."""
    claims = claim(rules, "thinking", strength)
    effort = rules.get("effort")
    if effort is None or effort.value != "none":
        return claims
    off = ruled(effort, strength).implying("off")
    if claims and effort.rank < rules["thinking"].rank:
        return [off, *claims]
    return [*claims, off]


def _exceeded_cap(claims: list[Decision], unasked: Mode | None, policy: Policy) -> Decision | None:
    effort = policy.limit.get("effort")
    if effort and effort.value == "none":
        cap = ruled(effort, "limit").implying("off")
    elif "thinking" in policy.limit:
        cap = ruled(policy.limit["thinking"], "limit")
    else:
        return None
    uncapped = claims[0].value if claims else unasked or "on"
    return cap if _thinks_more(uncapped, cap.value) else None


def _as_the_model_allows(claims: list[Decision], profile: Profile) -> Decision:
    if claims and (profile.switchable or profile.unasked is None):
        return strongest(*claims)
    if profile.unasked is None:
        return Decision(None, "nothing asks for it")
    why = f"native_thinking {profile.native_thinking} ({profile.decisions['native_thinking'].why})"
    if not claims:
        return Decision(profile.unasked, why)
    return strongest(Decision(profile.unasked, f"the model has no switch: {why}"), strongest(*claims))


def _thinks_more(mode: str, other: str) -> bool:
    return _MODES.index(mode) > _MODES.index(other)
