"""Plans /v1/chat/completions: decides once, and tells the template, the gate, the grammar and the parser the same."""

from dataclasses import replace

from sidecar.errors import RequestError
from sidecar.formats import Start
from sidecar.request.constraints import read_constraint
from sidecar.request.draft import Draft
from sidecar.request.grammar import Grammar, can_tag, write_grammar
from sidecar.request.history import Conversation
from sidecar.request.opening import Opening, find_opening, usual_start
from sidecar.request.ownership import Section, decide_owner
from sidecar.request.plan import Decision, Plan, Reading, Retry, SecondTry
from sidecar.request.prelude import token_prelude
from sidecar.request.profile import misreads
from sidecar.request.reuse import keep_stencil, stencil_key, stencils
from sidecar.request.settings import Fields
from sidecar.request.spellings import Asked, read_spellings, write_spellings
from sidecar.request.thinking import Thinking
from sidecar.request.tools import ToolChoice, read_tool_choice

_LENGTHS = ("max_completion_tokens", "max_tokens")
_FIELDS = Fields({"max_tokens": _LENGTHS})


def plan_chat(draft: Draft, second: SecondTry | None = None) -> Plan:
    if not draft.profile.has_format:
        return _plan_for_engines_parsers(draft)
    conversation = Conversation(draft.body)
    first_index = _prepare_history(draft, conversation)
    key = None if second else stencil_key(draft, conversation)
    if stencil := stencils.get(key):
        return stencil.fill(draft.body, first_index, draft.request)
    plan = _decide(draft, conversation, first_index, second)
    if key and plan.prelude is None and "raw_calls" not in plan.decisions:
        keep_stencil(key, plan, draft.body)
    return plan


def _decide(draft: Draft, conversation: Conversation, first_index: int, second: SecondTry | None) -> Plan:
    body, profile, ledger = draft.body, draft.profile, draft.ledger
    choice = read_tool_choice(body)
    if choice.forced and choice.toolset is None and not conversation.offers_tools:
        raise RequestError(f"tool_choice {choice.kind} needs at least one tool", "tool_choice")
    constraint = read_constraint(body, profile.engine)

    asked = read_spellings(body, strict=True)
    thinking = _settle_thinking(draft, asked, conversation, second)
    opening = find_opening(profile, thinking, conversation, ledger)
    write_spellings(body, profile, thinking.written, thinking.effort)
    policy = draft.settings(thinking, _FIELDS, choice.kind)
    template_arguments = body.get("chat_template_kwargs")
    disarmed = _keep_gate_in_step(draft, thinking, opening)

    writes_tags = can_tag(profile, None if choice.forced else constraint)
    owner = ledger.decisions["reasoning_owner"] = decide_owner(profile, opening, can_tag=writes_tags)
    budget = draft.budget(asked, policy, opening.thinks, in_tag=owner.value == "sidecar")
    section = Section(owner.value, opening.start, thinking.mode == "adaptive", budget)
    grammar = write_grammar(body, profile, choice, constraint, section, ledger)
    _tell_gate(draft, grammar, owner)

    raw_calls = profile.raw_calls or _parser_would_lose_calls(draft, choice)
    reading = _reading(draft, opening, choice, grammar, section, first_index, second)
    if raw_calls:
        reading = replace(reading, engine_parses_calls=False)
    retry = _retry(draft, opening, conversation) if reading.needs_call and second is None else None
    prelude = None
    keeps_prompt, raw_calls = disarmed and opening.keep_prompt, raw_calls and reading.tools is not None
    if (keeps_prompt or raw_calls) and profile.engine.takes_token_ids and conversation.is_text and second is None:
        arguments = template_arguments if keeps_prompt else body.get("chat_template_kwargs")
        prelude = token_prelude(body, arguments, drop_tools=raw_calls and not grammar.call_array)
    return draft.plan(reading=reading, encoded_tag=grammar.tag, prelude=prelude, retry=retry)


def _plan_for_engines_parsers(draft: Draft) -> Plan:
    """With no format, only thinking and sampling are the sidecar's business."""
    body, profile = draft.body, draft.profile
    for name in ("messages", "tools"):
        if (raw := body.raw(name)) is not None and memoryview(raw)[0] != ord("["):
            raise RequestError(f"{name} must be an array", name)
    try:
        asked = read_spellings(body, strict=False)
    except RequestError:
        if profile.wired or draft.thinking(Asked()).ruled:
            raise
        asked = Asked()  # nothing here concerns the sidecar, so the engine is the judge
    thinking = draft.thinking(asked)
    if profile.wired or thinking.ruled:
        write_spellings(body, profile, thinking.written, thinking.effort)
    draft.budget(asked, draft.settings(thinking, _FIELDS), thinking.acts)
    draft.ledger.decide("tag", "none", "no format")
    if "reasoning_field" not in profile.scope.wiring:
        return draft.plan(strays=profile.strays)
    choices = body.get("n", int) or 1
    return draft.plan(reading=Reading(profile.syntax, Start.AFTER, None, 0, choices, profile["reasoning_field"]))


def _prepare_history(draft: Draft, conversation: Conversation) -> int:
    """Returns the index of the next call."""
    profile = draft.profile
    reasoning, calls = profile.syntax.reasoning, profile.syntax.calls
    if reasoning and profile["reasoning_field"] == "inline":
        conversation.lift_inline_reasoning(reasoning)
    if profile.engine.history_reasoning:
        conversation.name_reasoning(profile.engine.history_reasoning)
    return conversation.rewrite_ids(calls) if calls and calls.rewrites_history else 0


def _settle_thinking(draft: Draft, asked: Asked, conversation: Conversation, second: SecondTry | None) -> Thinking:
    profile, reasoning = draft.profile, draft.profile.syntax.reasoning
    in_prompt = conversation.prompt_switch(reasoning)
    asked.modes[:0] = in_prompt
    override = None
    if second and profile.switchable:
        override = Decision("off", "a second try for the required call")
    elif second:
        _continue_after_reasoning(draft, conversation, second.reasoning)
    thinking = draft.thinking(asked, override)
    if reasoning and in_prompt and in_prompt[0].value != thinking.mode:
        conversation.remove_prompt_switch(reasoning)
    return thinking


def _continue_after_reasoning(draft: Draft, conversation: Conversation, text: str) -> None:
    profile, reasoning = draft.profile, draft.profile.syntax.reasoning
    assert reasoning is not None
    if profile.engine.appends_continuation:
        opener = "" if usual_start(profile, "on") is Start.INSIDE else reasoning.opener
        conversation.continue_with({"content": opener + text + reasoning.closer})
    else:
        conversation.continue_with({"content": "", profile.engine.history_reasoning or "reasoning_content": text})


def _keep_gate_in_step(draft: Draft, thinking: Thinking, opening: Opening) -> bool:
    """Gate and parser read the template's arguments, not the prompt. Returns whether thinking had to be written off."""
    profile, engine = draft.profile, draft.profile.engine
    if engine.parses_reasoning is False or profile["thinking_switch"] == "none":
        return False
    if opening.disarm and profile["native_thinking"] != "always":
        write_spellings(draft.body, profile, "off", None)
        return True
    if engine.own_thinking_default and thinking.written is None and thinking.acts in ("on", "off"):
        write_spellings(draft.body, profile, thinking.acts, thinking.effort)
    return False


def _parser_would_lose_calls(draft: Draft, choice: ToolChoice) -> bool:
    """SGLang 1.0.1 swallows a call to a tool with a name like `files/read`."""
    engine = draft.profile.engine
    loses = bool(engine.parses_tools and engine.takes_token_ids and choice.toolset and choice.toolset.has_odd_name)
    if loses:
        draft.ledger.decide("raw_calls", True, f"{engine.title}'s tool parser may not read one of the tools' names")
    return loses


def _tell_gate(draft: Draft, grammar: Grammar, owner: Decision) -> None:
    engine = draft.profile.engine
    if not grammar.present:
        return
    if draft.profile.lifts_gate and owner.value != "engine":
        engine.lift_gate(draft.body)
    if engine.reads_require_reasoning:
        draft.body.set("require_reasoning", owner.value == "engine")
        draft.ledger.decide("require_reasoning", owner.value == "engine", f"reasoning_owner {owner.value}")


def _reading(
    draft: Draft,
    opening: Opening,
    choice: ToolChoice,
    grammar: Grammar,
    section: Section,
    first_index: int,
    second: SecondTry | None,
) -> Reading:
    """Ask the engine for text that can be parsed, and note how to parse it."""
    body, profile, engine = draft.body, draft.profile, draft.profile.engine
    field = profile["reasoning_field"]
    wants_inline = engine.gives_raw_text and body.get("separate_reasoning", bool) is False
    if body.get("include_reasoning", bool) is False:
        field = "hidden"
    elif wants_inline:
        field = "inline"
    body.remove("include_reasoning")  # vLLM would lift its gate, and lose a constrained answer with the reasoning
    if body.raw("parallel_tool_calls") is None:
        body.remove("parallel_tool_calls")  # SGLang refuses null
    if second:
        body.update({"n": second.choices} if "n" in body else {})
        if second.max_tokens is not None:
            body.update(dict.fromkeys([name for name in _LENGTHS if name in body] or _LENGTHS[-1:], second.max_tokens))
        body.remove("min_tokens")
    stops = engine.prepare_parsing(body, profile.syntax.request_fields)

    wants_raw = profile.raw_reasoning or wants_inline
    # A parser that takes everything for reasoning, because the model has no switch, is best gone round.
    raw = (
        wants_raw
        or misreads(engine, profile.syntax.reasoning)
        or (opening.disarm and profile["native_thinking"] == "always")
    )
    if raw and engine.gives_raw_text:
        engine.skip_reasoning_parser(body)
    start = opening.start
    held_from_first_token = grammar.present and section.owner == "nobody"
    if held_from_first_token or (start is Start.INSIDE and engine.parses_reasoning and not raw):
        start = Start.AFTER
    parses_calls = profile.syntax.calls is not None and choice.toolset is not None
    return Reading(
        syntax=profile.syntax,
        start=start,
        tools=choice.toolset.tools if parses_calls and choice.toolset else None,
        first_index=first_index,
        choices=body.get("n", int) or 1,
        reasoning_field=field,
        incremental=profile["tool_stream"] == "incremental" and bool(body.get("stream", bool)),
        needs_call=choice.forced,
        call_array=grammar.call_array,
        engine_parses_reasoning=bool(engine.parses_reasoning) and not wants_raw,
        engine_parses_calls=bool(engine.parses_tools) and not grammar.call_array,
        stops=stops,
        requested_stops=tuple(stop) if isinstance(stop := body.get("stop") or [], list) else (stop,),
    )


def _retry(draft: Draft, opening: Opening, conversation: Conversation) -> Retry | None:
    """A second try helps only if the first one reasons, and the second can be made to skip that."""
    body, profile = draft.body, draft.profile
    if profile["on_missing_call"] != "retry" or opening.thinks == "off" or conversation.continued_text() is not None:
        return None
    gate_ignores_prompt = profile.engine.appends_continuation and profile.gate.value
    if not profile.switchable and (profile.syntax.reasoning is None or gate_ignores_prompt or not can_tag(profile)):
        return None
    max_tokens = next((limit for name in _LENGTHS if (limit := body.get(name, int)) is not None), None)
    options = body.get("stream_options", dict) or {}
    hides_usage = bool(body.get("stream", bool)) and max_tokens is not None and not options.get("include_usage")
    if hides_usage:
        body.merge("stream_options", {"include_usage": True})
    return Retry(max_tokens, hides_usage)
