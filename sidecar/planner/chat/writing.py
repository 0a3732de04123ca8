"""Writes a chat's decisions into its body. Nothing here decides."""

from msgspec import Raw, Struct

from sidecar import jsonio
from sidecar.body import Body
from sidecar.jsonio import Json, as_object
from sidecar.planner.chat.decide import ChatDecisions
from sidecar.planner.chat.parse_options import would_only_show_end_tokens
from sidecar.planner.chat.request import CHAT_MEMBERS, ChatRequest
from sidecar.planner.chat.stops import Stopper
from sidecar.planner.context import Context
from sidecar.planner.grammar.decide import GrammarKind
from sidecar.planner.grammar.toolset import read_toolset
from sidecar.planner.history.fit import fit_offered_tools
from sidecar.planner.plan import AdditionKind, SecondTry, Upstream
from sidecar.planner.sampling import write_length, write_sampling
from sidecar.planner.thinking.budget import write_budget
from sidecar.planner.thinking.switch import write_spelling
from sidecar.rules import KWARGS


class Written(Struct, frozen=True):
    stops: tuple[str, ...]
    """The stop strings that the engine was told to leave in the text."""
    rendering: bytes | None
    """For a chat that goes as token ids: the request that renders its prompt, less the messages."""


def write_chat(body: Body, context: Context, request: ChatRequest, decided: ChatDecisions, is_raw: bool) -> Written:
    """`is_raw`: the engine's reasoning parser is to be skipped."""
    profile, clients_format = context.profile, body.raw("response_format")
    if decided.off_for_gate and not decided.keeps_prompt:
        write_spelling(body, profile, decided.off_for_gate)
    else:
        write_spelling(body, profile, decided.spelling)
    write_sampling(body, decided.sampling)
    if decided.stops.stopper is Stopper.SIDECAR:
        body.remove("stop")
    write_length(body, CHAT_MEMBERS, decided.sampling, decided.length)
    write_budget(body, context, decided.budget, decided.engine_budget)
    _write_grammar(body, context, request, decided)
    context.ledger.notes += fit_offered_tools(body, profile)
    _write_tools(body, context, decided)
    if second_try := context.amendments.second_try:
        _write_second_try(body, second_try, decided)
    stops = _write_parsing(body, context, request, decided, is_raw)

    rendering = None
    if decided.upstream is not Upstream.DIRECT:
        rendering = _rendering(body, context, clients_format)
    if decided.off_for_gate and decided.keeps_prompt:
        write_spelling(body, profile, decided.off_for_gate)
    return Written(stops, rendering)


def _write_grammar(body: Body, context: Context, request: ChatRequest, decided: ChatDecisions) -> None:
    profile, grammar, constraint = context.profile, decided.grammar, request.constraint
    if grammar.present and profile.lifts_gate and grammar.owner.value != "engine":
        context.engine.spelling.lift_gate(body)
    if grammar.kind is GrammarKind.ENGINES and constraint and profile.syntax.calls and decided.choice.toolset:
        body.remove(constraint.field)  # a forced call leaves no answer to constrain
    if grammar.text is None:
        return
    if grammar.kind is GrammarKind.CLIENTS_FITTED and constraint and constraint.field != "response_format":
        body.merge(constraint.field, {"structural_tag": bytes(grammar.text).decode()})
        return

    printed = _printed_arguments(body, request) if profile.quirks.prints_arguments and grammar.is_sidecars else {}
    if constraint:
        body.remove(constraint.field)
    if printed:
        body.merge(KWARGS, printed)
    if "response_format" in printed and grammar.kind is GrammarKind.SIDECARS_TAG:
        context.engine.spelling.set_tag_beside_arguments(body, grammar.text)
    else:
        body.set("response_format", grammar.text)


def _printed_arguments(body: Body, request: ChatRequest) -> Json:
    """What the prompt would have told the model, had the sidecar's grammar not taken its place."""
    printed: Json = {}
    if request.choice.forced:
        printed["tool_choice"] = "required"
    if request.constraint and request.constraint.field == "response_format":
        printed["response_format"] = body.raw("response_format")
    return printed


def _write_tools(body: Body, context: Context, decided: ChatDecisions) -> None:
    profile, engine, choice, grammar = context.profile, context.engine, decided.choice, decided.grammar
    if choice.toolset is None:
        if choice.kind != "named" and isinstance(body.get("tool_choice"), dict):
            body.set("tool_choice", choice.kind)
        return
    own_tools = body.raw("tools")
    if engine.release.validates_schemas and own_tools is not None and choice.toolset.modernised:
        body.set("tools", read_toolset(bytes(own_tools)).modernised or own_tools)

    # While a grammar keeps the model to the chosen tools, the prompt, and its cache, can stay the same.
    has_calls = profile.syntax.calls is not None
    held_by_sidecar = grammar.is_sidecars and has_calls and not profile.engine_offers_own_tag
    held_by_engine = grammar.kind is GrammarKind.ENGINES and choice.kind == "named"
    if choice.narrowed and own_tools is not None and not (held_by_sidecar or held_by_engine):
        _keep_tools(body, set(choice.names))

    if held_by_engine:
        body.set("tool_choice", {"type": "function", "function": {"name": choice.names[0]}})
    elif grammar.kind is not GrammarKind.ENGINES and (has_calls or grammar.present):
        # An engine that offers its own tag in any case must see `strict`, or that tag would take any arguments.
        engine.spelling.offer_tools(body, constrained=grammar.present and not profile.engine_offers_own_tag)
    elif isinstance(body.get("tool_choice"), dict):
        body.set("tool_choice", choice.kind)  # neither engine knows `allowed_tools`
    if profile.engine_offers_own_tag and grammar.is_sidecars and not choice.parallel:
        body.set("parallel_tool_calls", False)


def _keep_tools(body: Body, names: set[str]) -> None:
    kept = [tool for tool in body.get("tools") if jsonio.as_text(as_object(tool.get("function")).get("name")) in names]
    if kept:
        body.set("tools", kept)
    else:
        body.remove("tools")


def _write_second_try(body: Body, second_try: SecondTry, decided: ChatDecisions) -> None:
    if "n" in body:
        body.set("n", second_try.choices)
    body.remove("min_tokens", "rid")  # SGLang 1.0.1 refuses an id that it may still hold for the first try
    if decided.edits and decided.edits.resume_after is not None:
        body.update({"continue_final_message": True, "add_generation_prompt": False})


def _write_parsing(
    body: Body, context: Context, request: ChatRequest, decided: ChatDecisions, is_raw: bool
) -> tuple[str, ...]:
    """Ask for text that can be parsed. Returns the stop strings that will be left in it."""
    body.remove("include_reasoning")  # vLLM would lift its gate, and lose a constrained answer with the reasoning
    if body.get("parallel_tool_calls") is None:
        body.remove("parallel_tool_calls")  # SGLang refuses null
    if context.withholds(AdditionKind.PARSING):
        return ()

    engine, written = context.engine, dict(context.profile.syntax.request_fields)
    if would_only_show_end_tokens(context, request, decided, is_raw):
        written.pop("skip_special_tokens", None)
    stops = engine.spelling.prepare_parsing(body, written)
    if stops:
        written["include_stop_str_in_output"] = True
    if is_raw and not request.wants_inline_reasoning:
        engine.spelling.skip_reasoning_parser(body)
        written["separate_reasoning"] = False
    if decided.require_reasoning is not None:
        body.set("require_reasoning", decided.require_reasoning)
        written["require_reasoning"] = decided.require_reasoning
    if decided.hides_engines_reasoning:
        body.set("include_reasoning", False)
    if decided.hides_usage:
        body.merge("stream_options", {"include_usage": True})
        written["stream_options"] = {"include_usage": True}
    if written:
        context.add(AdditionKind.PARSING, written)
    return stops


def _rendering(body: Body, context: Context, clients_format: Raw | None) -> bytes:
    members = context.engine.spelling.prompt_members(body)  # the messages join them later
    if context.profile.alias:
        members["model"] = context.profile.alias.target
    if context.profile.quirks.prints_response_format and clients_format is not None:
        members["response_format"] = clients_format
    return jsonio.dumps(members)
