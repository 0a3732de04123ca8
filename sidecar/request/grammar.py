"""Writes the one grammar that a chat request ends up with, and the `tool_choice` that the engine takes beside it."""

from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from sidecar import jsonio
from sidecar.body import Body
from sidecar.formats import answer_tag, calls_tag
from sidecar.jsonio import Json
from sidecar.request.constraints import Constraint, whole_tag
from sidecar.request.ownership import Section
from sidecar.request.plan import Ledger
from sidecar.request.profile import Profile
from sidecar.request.tools import ToolChoice, only


@dataclass(frozen=True, slots=True)
class Grammar:
    present: bool = False
    """Whether the engine will constrain the output at all."""
    tag: Raw | None = None
    """The tag, if the sidecar wrote it."""
    call_array: bool = False


def can_tag(profile: Profile, holding: Constraint | None = None) -> bool:
    """Whether the sidecar may write a tag, with this constraint inside it."""
    calls, engine = profile.syntax.calls, profile.engine
    engines_own = calls is not None and engine.kind in calls.engine_owns_tag and engine.parses_tools is not False
    allowed = engine.takes_tags and profile["structural_tag"] != "off" and not engines_own
    return allowed and (holding is None or holding.fits_in_tag)


def write_grammar(
    body: Body, profile: Profile, choice: ToolChoice, constraint: Constraint | None, section: Section, ledger: Ledger
) -> Grammar:
    calls = profile.syntax.calls is not None and choice.toolset is not None
    if profile.engine.validates_schemas and choice.toolset is not None and choice.toolset.modernised:
        body.set("tools", choice.toolset.modernised)
    answer = None if choice.forced else constraint
    if constraint and constraint.is_tag:
        grammar = _fit_clients_tag(body, profile, constraint, section, ledger)
    elif choice.forced and not (calls and can_tag(profile)):
        return _force_without_tag(body, profile, choice, constraint, ledger)
    elif (why := _reason_for_tag(profile, choice if calls else None, constraint, section)) and can_tag(profile, answer):
        if constraint:
            body.remove(constraint.field)
        tag = _our_tag(profile, choice if calls else None, answer, section)
        body.set("response_format", tag)
        ledger.decide("tag", "sidecar", why)
        grammar = Grammar(True, tag)
    else:
        ledger.decide("tag", "none", _why_no_tag(profile, answer))
        grammar = Grammar(constraint is not None)

    if choice.toolset is not None:
        # A tag of ours keeps the model to the allowed tools, so the prompt, and its cache, can stay the same.
        _narrow(body, choice, keep=choice.kind != "named" and calls and ledger.decisions["tag"].value == "sidecar")
        if calls or grammar.present:
            profile.engine.offer_tools(body, constrained=grammar.present)
    return grammar


def _reason_for_tag(
    profile: Profile, choice: ToolChoice | None, constraint: Constraint | None, section: Section
) -> str | None:
    if choice is not None and choice.toolset is not None:
        reasons = (
            (choice.forced, f"tool_choice {choice.kind}"),
            (constraint is not None, "the model may call a tool or give the constrained answer"),
            (choice.narrowed, "allowed_tools"),
            (choice.toolset.any_strict, "a strict tool"),
            (not choice.parallel, "parallel_tool_calls is false"),
            (
                profile["structural_tag"] == "always",
                f"structural_tag always ({profile.decisions['structural_tag'].why})",
            ),
        )
        if reason := next((reason for holds, reason in reasons if holds), None):
            return reason
    if constraint is not None and section.owner == "sidecar":
        return f"with no gate, {constraint.field} alone would keep the model from thinking"
    return "thinking_budget" if section.budget is not None else None


def _why_no_tag(profile: Profile, answer: Constraint | None) -> str:
    if can_tag(profile):
        return f"no tag can hold this {answer.field}" if answer and not answer.fits_in_tag else "nothing needs one"
    if profile["structural_tag"] == "off":
        return f"structural_tag off ({profile.decisions['structural_tag'].why})"
    engine = profile.engine
    return f"{engine.name} {'writes its own for this format' if engine.takes_tags else 'takes no structural tags'}"


def _our_tag(profile: Profile, choice: ToolChoice | None, constraint: Constraint | None, section: Section) -> Raw:
    syntax, enforce_all = profile.syntax, profile["tool_schema"] == "strict"

    def build() -> Raw:
        options = []
        if choice is not None and choice.toolset is not None:
            tools = choice.toolset.for_grammar(choice.names, enforce_all)
            required = choice.forced or constraint is not None
            options.append(calls_tag(syntax, tools, required=required, parallel=choice.parallel))
        if constraint is not None or not options:
            options.append(answer_tag(syntax, constraint.as_format() if constraint else _free_text(profile)))
        rest = options[0] if len(options) == 1 else {"type": "or", "elements": options}
        return Raw(jsonio.dumps(whole_tag(section.before(syntax, rest))))

    if choice is None or choice.toolset is None or constraint is not None:
        return build()
    return choice.toolset.tag((syntax, choice.names, choice.forced, choice.parallel, enforce_all, section), build)


def _free_text(profile: Profile) -> Json:
    """An answer after a capped reasoning block, in which the model cannot start to reason again."""
    reasoning = profile.syntax.reasoning
    return {"type": "any_text", "excludes": [reasoning.opener, reasoning.closer] if reasoning else []}


def _fit_clients_tag(body: Body, profile: Profile, constraint: Constraint, section: Section, ledger: Ledger) -> Grammar:
    fitted = None
    if profile.syntax.reasoning is not None:
        fitted = section.fit(profile.syntax, constraint.as_format(), ledger.notes)
    if fitted is None:
        ledger.decide("tag", "client", f"the request's {constraint.field}, unchanged")
        return Grammar(True)
    change = "added" if section.owner == "sidecar" else "removed"
    ledger.decide("tag", "client", f"the request's {constraint.field}, with its reasoning section {change}")
    tag = jsonio.dumps(whole_tag(fitted))
    if constraint.field == "response_format":
        body.set("response_format", Raw(tag))
    else:
        body.merge(constraint.field, {"structural_tag": tag.decode()})
    return Grammar(True, Raw(tag))


def _force_without_tag(
    body: Body, profile: Profile, choice: ToolChoice, constraint: Constraint | None, ledger: Ledger
) -> Grammar:
    """The engine's own way where it has one; else a JSON array of calls, which every grammar backend can enforce."""
    engine = profile.engine
    _narrow(body, choice, keep=False)
    if profile.syntax.calls is None or choice.toolset is None:
        ledger.decide("tag", "none", "tool calls are the engine's")
        return Grammar(True)
    if constraint:
        body.remove(constraint.field)  # a forced call leaves no answer to constrain
    ledger.decide("tag", "none", _why_no_tag(profile, None))
    if not engine.forces_calls:
        body.set("response_format", {"type": "json_schema", "json_schema": _call_array(profile, choice)})
        engine.offer_tools(body, constrained=True)
    return Grammar(True, call_array=not (engine.forces_calls and engine.parses_tools))


def _narrow(body: Body, choice: ToolChoice, *, keep: bool) -> None:
    """Neither engine knows `allowed_tools`."""
    if choice.narrowed and choice.toolset is not None and not keep:
        body.set("tools", only(body.get("tools"), choice.names))
    if choice.kind != "named" and isinstance(body.get("tool_choice"), dict):
        body.set("tool_choice", choice.kind)


def _call_array(profile: Profile, choice: ToolChoice) -> Json:
    assert choice.toolset is not None
    tools = choice.toolset.for_grammar(choice.names, profile["tool_schema"] == "strict")
    definitions = {
        f"tool{index}": _rebased(tool.parameters or {"type": "object"}, f"#/$defs/tool{index}")
        for index, tool in enumerate(tools)
    }
    calls = [
        {
            "type": "object",
            "properties": {"name": {"enum": [tool.name]}, "parameters": {"$ref": f"#/$defs/tool{index}"}},
            "required": ["name", "parameters"],
            "additionalProperties": False,
        }
        for index, tool in enumerate(tools)
    ]
    most = {} if choice.parallel else {"maxItems": 1}
    schema = {"type": "array", "items": {"anyOf": calls}, "minItems": 1, **most, "$defs": definitions}
    return {"name": "calls", "schema": schema}


def _rebased(schema: Any, root: str) -> Any:
    """A schema whose references still resolve once it stands at `root` inside another."""
    if isinstance(schema, list):
        return [_rebased(item, root) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: root + value[1:] if key == "$ref" and isinstance(value, str) else _rebased(value, root)
        for key, value in schema.items()
    }
