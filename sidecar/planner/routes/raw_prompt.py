"""Where the client wrote the prompt, no rule can shape it. A request that would get round one is refused."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.body import Body, checked
from sidecar.errors import RequestError
from sidecar.planner.context import Context
from sidecar.planner.plan import Plan
from sidecar.planner.thinking.budget import decide_budget, ignore_budget
from sidecar.planner.thinking.mode import Thinking
from sidecar.planner.thinking.requested import Asked
from sidecar.profile import Profile, RuleSource, block_state, generation_prompt
from sidecar.rules import Policy

WRITTEN_BY_CLIENT = "the client wrote the prompt"
_TAIL = 200  # characters

# One prompt or a list of them, each a text or token ids.
Prompts = Raw | None


def samples_per_prompt(plan: Plan) -> int:
    """Both routes number their results by prompt, and then by sample."""
    body = Body(plan.body)
    samples = body.get("n")
    if plan.route == "/generate":
        params = body.get("sampling_params")
        samples = jsonio.as_object(params[0] if params and isinstance(params, list) else params).get("n")
    try:
        return max(1, checked(samples, int, "n") or 1)
    except RequestError:
        return 1


def refuse_unless_exposed(context: Context, origin: str, wanted: str, cause: str) -> None:
    """To `expose` a route is to accept that some rules do not hold there. They are then only reported."""
    route = context.route
    if not context.profile.rules.exposes(route):
        raise RequestError(
            f"This server's rules {wanted}, which cannot be done on {route}: {cause}. "
            f'Send a chat as messages instead. The rule `expose "{route}"` would let this request through.'
        )
    context.ledger.report(origin, wanted, f"on {route} {cause}: remove that route from `expose`")


def _report_clients_prompt(context: Context) -> None:
    """No rule can switch thinking in a prompt that the client wrote."""
    if not context.profile.binds_thinking:
        return
    policy = context.profile.scope.policy()
    cause = f"on {context.route} the client wrote the prompt: have clients send messages, or `hide` that route"
    for strength, rules in (("force", policy.force), ("limit", policy.limit)):
        for setting in ("thinking", "effort"):
            if rule := rules.get(setting):
                context.ledger.report(rule.origin, f"{strength} {setting} {rule.value}", cause)


def _shown_modes(prompts: Prompts, profile: Profile) -> set[str | None]:
    """The thinking modes that their ends show. Most prompts that are no chat show none."""
    written = bytes(prompts or b"")
    if b'"' not in written:
        return set(modes_of_ids(written, profile))
    given = jsonio.loads(written)
    texts = given if isinstance(given, list) else [given]
    return {_mode_of_text(text, profile) for text in texts if isinstance(text, str)}


def modes_of_ids(lists: bytes, profile: Profile) -> list[str | None]:
    """For each list of token ids, the thinking mode in which the template ends a prompt with the same tokens.

    The ids are read as text: decoded, millions of them would take many times their size.
    """
    endings = profile.engine.endings
    length = max(map(len, endings), default=0)
    known = {tuple(b"%d" % token for token in ending): mode for ending, mode in endings.items()}
    modes: list[str | None] = []
    for ids in lists.split(b"]"):
        if ids.strip():
            tail = ids.rpartition(b"[")[2].rsplit(b",", length)[-length:]
            modes.append(known.get(tuple(token.strip() for token in tail)))
    return modes or [None]


def _mode_of_text(prompt: str, profile: Profile) -> str | None:
    reasoning, rendered = profile.syntax.reasoning, profile.engine.prompts
    if reasoning is None:
        return None
    if block_state(prompt, reasoning) == "open":
        return "on"
    empty_block = "".join((reasoning.opener + reasoning.closer).split())
    if "".join(prompt[-_TAIL:].split()).endswith(empty_block):
        return "off"
    endings = {mode: generation_prompt(rendered[mode]) for mode in ("on", "off") if mode in rendered}
    matching = [mode for mode, ending in endings.items() if ending.strip() and prompt.endswith(ending)]
    return matching[0] if len(matching) == 1 else None


def hold_thinking(context: Context, prompts: Prompts, thinking: Thinking) -> None:
    """Refuse a prompt whose end shows the mode that a `force` or a `limit` has ruled out."""
    _report_clients_prompt(context)
    profile = context.profile
    origin = _binding_origin(profile, thinking)
    if origin is None or not profile.switchable or thinking.mode == "adaptive":
        return
    ruled_out = "on" if thinking.mode == "off" else "off"
    if ruled_out in _shown_modes(prompts, profile):
        cause = f"the client's prompt has thinking {ruled_out}"
        refuse_unless_exposed(context, origin, f"keep thinking {thinking.mode}", cause)


def _binding_origin(profile: Profile, thinking: Thinking) -> str | None:
    """Of the rule, if any, that leaves a client no choice of the thinking mode."""
    limits = profile.scope.policy().limit
    for setting, off in (("thinking", "off"), ("effort", "none")):
        if setting in limits and limits[setting].value == off:
            return limits[setting].origin
    source = thinking.decision.source
    return source.origin if isinstance(source, RuleSource) and source.strength == "force" else None


def hold_budget(
    context: Context, prompts: Prompts, policy: Policy, thinking: Thinking, max_tokens: int | None, length: float
) -> None:
    """Nothing ends the reasoning here, so a prompt that opens it may ask for no more tokens than a rule's budget.

    `max_tokens` is the one that was decided, and `length` the most that the engine would then write.
    """
    budget = decide_budget(context, Asked(), policy, thinking.acts, max_tokens)
    if budget is None:
        return
    if budget.binding and length > budget.tokens and "on" in _shown_modes(prompts, context.profile):
        cause = "the client's prompt has thinking on, and max_tokens is above the budget"
        refuse_unless_exposed(context, budget.decision.origin, "limit thinking_budget", cause)
    ignore_budget(context, budget, f"on {context.route} {WRITTEN_BY_CLIENT}: use `limit max_tokens`")
