"""Plans SGLang's /generate, where the client wrote the prompt, and `require_reasoning` arms the gate."""

import math

from sidecar import jsonio
from sidecar.body import Body
from sidecar.errors import RequestError
from sidecar.formats import ReasoningFormat, Start
from sidecar.jsonio import Json
from sidecar.planner.context import Context
from sidecar.planner.grammar.constraint import tag_format
from sidecar.planner.grammar.owner import Owner, Section
from sidecar.planner.grammar.tag import encode_tag
from sidecar.planner.plan import Plan, Request
from sidecar.planner.routes.raw_prompt import hold_budget, hold_thinking, modes_of_ids
from sidecar.planner.sampling import RouteMembers, decide_sampling, read_sampling
from sidecar.planner.thinking.mode import Thinking, decide_thinking, select_policy
from sidecar.planner.thinking.opening import usual_start
from sidecar.planner.thinking.requested import Asked
from sidecar.profile import Decision, Profile, block_state, generation_prompt, requested
from sidecar.rules import Policy

_GRAMMARS = ("structural_tag", "json_schema", "regex", "ebnf")
_PARAMS = "sampling_params"
_MEMBERS = RouteMembers(
    {"max_tokens": ("max_new_tokens",), "min_tokens": ("min_new_tokens",), "seed": ("sampling_seed",)},
    has_template=False,
    unset_length=128,
)


def plan_generate(request: Request, body: Body, context: Context) -> Plan:
    given = body.get(_PARAMS)
    is_batch = isinstance(given, list)
    params: list[Json] = given if is_batch else [given or {}]
    if not all(isinstance(entry, dict) for entry in params):
        raise RequestError(f"{_PARAMS} must be an object, or an array of objects", _PARAMS)

    thinking = decide_thinking(context, Asked())
    policy = select_policy(context, thinking, "none", names_choice=False)
    decided, max_tokens = _with_rules(context, policy, params)
    prompts = body.raw("text") or body.raw("input_ids")
    hold_thinking(context, prompts, thinking)
    hold_budget(context, prompts, policy, thinking, max_tokens, _longest(decided))
    reasoning, required = context.profile.syntax.reasoning, None
    if reasoning and context.engine.release.reads_require_reasoning and any(map(_has_grammar, params)):
        starts = _starts(body, context.profile, reasoning, thinking, len(params))
        if not is_batch and len(set(starts)) > 1:
            decided = decided * len(starts)  # one set of parameters no longer fits every prompt
        required = _decide_require_reasoning(context, body.get("require_reasoning", bool), decided, starts)
        decided = _with_fitted_tags(context, decided, starts, required.value)

    if required and not required.by_request:
        body.set("require_reasoning", required.value)
    if decided != params:
        body.set(_PARAMS, decided if is_batch or len(decided) > 1 else decided[0])
    context.additions.clear()  # a refusal here is of the client's own prompt and grammar, and is the client's to read
    return context.finish(body, request)


def _with_rules(context: Context, policy: Policy, params: list[Json]) -> tuple[list[Json], int | None]:
    """Each set of parameters under the rules, and the `max_tokens` of the last one that has any."""
    if not (policy.force or policy.default or policy.limit):
        return params, None
    decided, max_tokens = [], None
    for entry in params:
        sampling = decide_sampling(context, read_sampling(entry, _MEMBERS), {}, policy, _MEMBERS)
        decided.append(entry | sampling.members)
        max_tokens = sampling.length or max_tokens
    return decided, max_tokens


def _longest(params: list[Json]) -> float:
    lengths = [entry.get("max_new_tokens", _MEMBERS.unset_length) for entry in params]
    return max((length if isinstance(length, int) else math.inf for length in lengths), default=0)


def _has_grammar(params: Json) -> bool:
    return any(params.get(name) for name in _GRAMMARS)


def _starts(body: Body, profile: Profile, reasoning: ReasoningFormat, thinking: Thinking, count: int) -> list[Start]:
    """Where each prompt leaves the model. `count`: the sets of parameters, all of which a single prompt serves."""
    text = body.get("text")
    if text is None:
        modes = [mode or thinking.acts for mode in modes_of_ids(bytes(body.raw("input_ids") or b""), profile)]
        starts = [Start.AFTER if mode == "off" else usual_start(profile, mode) for mode in modes]
    else:
        prompts = text if isinstance(text, list) else [text]
        starts = [_start_after(jsonio.as_text(prompt), profile, reasoning, thinking) for prompt in prompts]
    if len(starts) == 1:
        return starts * count
    return starts


def _start_after(prompt: str, profile: Profile, reasoning: ReasoningFormat, thinking: Thinking) -> Start:
    state = block_state(prompt, reasoning)
    if state == "open":
        return Start.INSIDE
    if state == "closed":
        return Start.AFTER
    if profile.reasoning_starts == "prompt":
        is_open = prompt.rfind(reasoning.opener) > prompt.rfind(reasoning.closer)
        return Start.INSIDE if is_open else Start.AFTER
    rendered = profile.engine.prompts
    if rendered and rendered["on"] != rendered["off"]:
        ending_when_on = generation_prompt(rendered["on"])
        if not prompt.endswith(ending_when_on):
            return Start.AFTER
        if ending_when_on != generation_prompt(rendered["off"]):
            return Start.BEFORE
    return Start.AFTER if thinking.acts == "off" else Start.BEFORE


def _decide_require_reasoning(
    context: Context, given: bool | None, params: list[Json], starts: list[Start]
) -> Decision:
    """One boolean serves a whole batch, so it is true only if every constrained prompt will reason."""
    constrained = [start for entry, start in zip(params, starts, strict=False) if _has_grammar(entry)]
    if given is not None:
        decision = requested(given, "require_reasoning")
    elif Start.AFTER in constrained:
        decision = Decision(False, "a prompt leaves no reasoning to come")
    else:
        decision = context.profile.gate
    context.ledger.decisions["require_reasoning"] = decision
    return decision


def _with_fitted_tags(context: Context, params: list[Json], starts: list[Start], required: bool) -> list[Json]:
    is_gated = required and (context.profile.gate.value or context.profile.lifts_gate)
    fitted, tags = list(params), {}
    for position, (entry, start) in enumerate(zip(params, starts, strict=False)):
        owner: Owner = "sidecar"
        if is_gated:
            owner = "engine"
        elif start is Start.AFTER:
            owner = "nobody"
        context.ledger.decide("reasoning_owner", owner, "require_reasoning, and the end of the prompt")
        key = (id(entry), start)  # one set of parameters may serve thousands of prompts
        if key not in tags:
            tags[key] = _fitted(context, entry, Section(owner, start))
        fitted[position] = tags[key]
    return fitted


def _fitted(context: Context, params: Json, section: Section) -> Json:
    given = params.get("structural_tag")
    if not given or (section.owner == "sidecar" and not context.engine.takes_tags):
        return params
    fitted = section.fit(context.profile.syntax, tag_format(given, f"{_PARAMS}.structural_tag"))
    tag = encode_tag(fitted.tag, context.engine) if fitted.tag else None
    context.ledger.notes += fitted.notes
    if tag is None:
        return params
    return {**params, "structural_tag": bytes(tag).decode()}
