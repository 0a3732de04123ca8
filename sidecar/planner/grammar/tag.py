"""Builds what the sidecar's own grammar holds: a structural tag, or a JSON schema for an array of calls."""

from typing import Any

from msgspec import Raw

from sidecar import jsonio
from sidecar.engines import Engine
from sidecar.formats import Tool
from sidecar.formats.tags import answer_tag, basic_tag, calls_tag, free_text
from sidecar.jsonio import Json
from sidecar.planner.grammar.constraint import Constraint, whole_tag
from sidecar.planner.grammar.owner import Section
from sidecar.planner.grammar.tools import ToolChoice
from sidecar.profile import Profile
from sidecar.schema.any_backend import for_any_backend

_NO_TAG = Raw(b"null")  # what a ToolSet keeps for a tag that the engine cannot compile


def build_tag(
    profile: Profile,
    choice: ToolChoice,
    answer: Constraint | None,
    section: Section,
    *,
    exact: bool,
    read_by: str | None,
) -> Raw | None:
    """None if the engine's release cannot compile it.

    `exact`: hold the arguments to all of their schema. `read_by`: the engine, if its tool parser reads the output.
    """
    syntax, engine, enforce_all = profile.syntax, profile.engine, profile.options.tool_schema == "strict"
    toolset = choice.toolset if syntax.calls else None
    undeclared_keys = not exact and _allows_undeclared_keys(profile)
    unchecked = profile.options.on_bad_call == "pass"

    def build() -> Raw:
        options = []
        if toolset:
            tools = toolset.for_grammar(choice.names, enforce_all, exact, undeclared_keys, unchecked)
            required = choice.forced or answer is not None
            options.append(calls_tag(syntax, tools, required=required, parallel=choice.parallel, read_by=read_by))
        if answer:
            options.append(answer_tag(syntax, answer.as_format()))
        if not options:
            options.append(free_text(syntax))
        rest = options[0] if len(options) == 1 else {"type": "or", "elements": options}
        whole = section.before(syntax, rest, exact_answer=answer is not None and answer.exact_answer)
        return encode_tag(whole, engine) or _NO_TAG

    if toolset is None or answer is not None:
        tag = build()
    else:
        shape = (choice.names, choice.forced, choice.parallel, enforce_all, exact, undeclared_keys, unchecked, read_by)
        tag = toolset.tag((syntax, shape, section, engine.basic_tags_only), build)
    return None if tag is _NO_TAG else tag


def tools_held_by_tag(profile: Profile, choice: ToolChoice) -> frozenset[str]:
    """Those whose calls, under the tag of `build_tag`, cannot fail the check that follows."""
    assert choice.toolset is not None
    enforce_all = profile.options.tool_schema == "strict"
    return choice.toolset.held_in_full(profile.syntax, choice.names, enforce_all, _allows_undeclared_keys(profile))


def _allows_undeclared_keys(profile: Profile) -> bool:
    return profile.options.tool_schema != "strict" and profile.options.structural_tag != "always"


def encode_tag(tag: Json, engine: Engine) -> Raw | None:
    """None if the engine's release cannot compile it."""
    compilable = basic_tag(tag) if engine.basic_tags_only else tag
    if compilable is None:
        return None
    return Raw(jsonio.dumps(whole_tag(compilable)))


def call_array(tools: list[Tool], *, parallel: bool) -> Json:
    """A `response_format` that every grammar backend can enforce."""
    definitions, calls = {}, []
    for index, tool in enumerate(tools):
        reference = f"#/$defs/tool{index}"
        definitions[f"tool{index}"] = _rebased(for_any_backend(tool.parameters or {"type": "object"}), reference)
        properties = {"name": {"enum": [tool.name]}, "parameters": {"$ref": reference}}
        calls.append(
            {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
        )
    schema = {"type": "array", "items": {"anyOf": calls}, "minItems": 1, "$defs": definitions}
    if not parallel:
        schema["maxItems"] = 1
    return {"type": "json_schema", "json_schema": {"name": "calls", "schema": schema}}


def _rebased(schema: Any, root: str) -> Any:
    """A schema whose references still resolve once it stands at `root` inside another."""
    if isinstance(schema, list):
        return [_rebased(item, root) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rebased = {key: _rebased(value, root) for key, value in schema.items()}
    if isinstance(schema.get("$ref"), str):
        rebased["$ref"] = root + schema["$ref"].removeprefix("#")
    return rebased
