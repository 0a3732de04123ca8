"""A format file's text as a `Format`. Every mistake becomes a ConfigError that names the file, line and key."""

import dataclasses
import itertools
from dataclasses import replace
from typing import Any

from sidecar.formats.spec.model import (
    AnswerBlock,
    CallForm,
    CallFormat,
    Codec,
    Format,
    Framing,
    Layout,
    Padding,
    PairForm,
    PromptSwitch,
    ReasoningFormat,
    TagHints,
)
from sidecar.formats.spec.table import Table
from sidecar.formats.spec.template import SPACE, Field, Template
from sidecar.shipped import ENGINE_KINDS

VERSION = 1
ENGINES = (*ENGINE_KINDS, "dynamo")
_THINKING = ("on", "off", "adaptive", "always", "never")
_CODECS = tuple(codec.value for codec in Codec)
_PAIRED = {Codec.PAIRS, Codec.ELEMENTS}
_TAG_STYLES = (
    *("qwen_xml", "minimax_xml", "minimax_m3_xml", "deepseek_xml", "deepseek_v4_1_xml"),
    *("glm_xml", "cohere_xml", "kimi_k3_xml", "gemma"),
)
_NOT_INHERITED = ("name", "names", "aliases", "sample", "prompt_marks", "extends", "read_by", "slips")


def inherit(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """A child's keys over its parent's, table by table. What identifies the parent stays with it."""
    result = {key: value for key, value in parent.items() if key not in _NOT_INHERITED}
    for key, value in child.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = inherit(result[key], value) if both_tables else value
    return result


def read_format(name: str, file: Table) -> Format:
    if file.get("version", int, None) != VERSION:
        raise file.error("version", f"must be {VERSION}")
    file.get("extends", str, None)
    framing = Framing(
        answer=_answer(file.table("answer")) if "answer" in file else None,
        control_tokens=file.markers("control_tokens"),
        request_fields={"skip_special_tokens": False, **file.get("request_fields", dict, {})},
        wrappers=_headers(file, "wrappers"),
        strays=_headers(file, "strays"),
        next_turn=file.markers("next_turn"),
    )
    result = Format(
        name=name,
        reasoning=_reasoning(name, file.table("reasoning"), framing) if "reasoning" in file else None,
        calls=_calls_for_every_reader(name, file.table("calls"), framing) if "calls" in file else None,
        sample=file.get("sample", str, ""),
        prompt_marks=file.markers("prompt_marks"),
    )
    file.finish()
    if not result.reasoning and not result.calls:
        raise file.error("", "a format needs a [reasoning] table, a [calls] table, or both")
    return result


def _identity(name: str, table: Table, framing: Framing) -> dict[str, Any]:
    names = table.table("names")
    return {
        "name": table.get("name", str, name).lower(),
        "names": {engine: tuple(map(str.lower, names.markers(engine))) for engine in ENGINES},
        "aliases": tuple(map(str.lower, table.markers("aliases"))),
        "framing": framing,
    }


def _headers(table: Table, key: str, required: bool = False) -> tuple[Template, ...]:
    headers = tuple(_template(table, key, text, ("word",)) for text in table.markers(key, required))
    if not all(header.opener for header in headers):
        raise table.error(key, "must begin with a marker")
    return headers


def _answer(table: Table) -> AnswerBlock:
    return AnswerBlock(
        openers=_headers(table, "opener", required=True),
        closers=table.markers("closer", required="joiner" not in table),
        joiner=table.get("joiner", str, "").strip(),
        end=table.get("end", str, "").strip(),
        always=table.get("always", bool, False),
        text_only=tuple(opener.strip() for opener in table.markers("text_only")),
    )


def _reasoning(name: str, table: Table, framing: Framing) -> ReasoningFormat:
    by_engine = table.table("native_by_engine")
    switch = table.table("prompt_switch") if "prompt_switch" in table else None
    return ReasoningFormat(
        **_identity(name, table, framing),
        opener=table.marker("opener"),
        closer=table.marker("closer").strip(),
        other_closers=tuple(closer.strip() for closer in table.markers("other_closers")),
        reopens=table.get("reopens", bool, False),
        newline_after_prompt=table.get("newline_after_prompt", bool, False),
        native_thinking=table.choice("native_thinking", _THINKING, "on"),
        native_by_engine={engine: by_engine.choice(engine, _THINKING, "") for engine in ENGINES if engine in by_engine},
        reasoning_starts=table.choice("reasoning_starts", ("prompt", "output"), "output"),
        starts_after_tool=table.choice("starts_after_tool", ("prompt", "output", "closed"), "") or None,
        thinking_switch=table.choice("thinking_switch", ("kwargs", "effort", "none"), "kwargs"),
        prompt_switch=PromptSwitch(*map(switch.marker, ("role", "on", "off"))) if switch else None,
        effort_kwarg=table.get("effort_kwarg", str, None),
        efforts=table.markers("efforts"),
        padding=_padding(table.table("padding")),
        slips=_headers(table, "slips"),
        other_openers=_headers(table, "other_openers"),
        off_effort=table.get("off_effort", str, None),
    )


def _padding(table: Table) -> Padding:
    texts = {key: table.get(key, str, "") for key in ("after_opener", "before_closer", "after_closer")}
    for key, text in texts.items():
        if text.strip():
            raise table.error(key, "must hold only whitespace")
    return Padding(**texts)


def _calls_for_every_reader(name: str, table: Table, framing: Framing) -> CallFormat:
    calls = _calls(name, table, framing)
    readers = table.table("read_by")
    read_by = {}
    for engine in ENGINES:
        if engine in readers:
            read_by[engine] = _calls(name, readers.table_over(engine, table, inherit), framing)
    slips = (_slips(slip, _choices(table)) for slip in table.tables_over("slips", table, _slip_over))
    return replace(calls, read_by=read_by, slips=tuple(itertools.chain(*slips)))


def _slip_over(calls: dict[str, Any], slip: dict[str, Any]) -> dict[str, Any]:
    """A slip with no call of its own is the format's call in another section."""
    if "call" in slip:
        return slip
    return {key: calls[key] for key in ("call", "variants", "separator") if key in calls} | slip


def _slips(table: Table, options: dict[str, tuple[str, ...]]) -> list[Layout]:
    pair = _pair(table, nested=False) if "pair" in table else None
    sections = table.markers("section") or ("{calls}",)
    return [replace(_layout(table, options, False, section), is_slip=True, pair=pair) for section in sections]


def _choices(table: Table) -> dict[str, tuple[str, ...]]:
    choices = table.table("choices")
    return {key: choices.texts(key) for key in choices.names()}


def _calls(name: str, table: Table, framing: Framing) -> CallFormat:
    options = _choices(table)
    layouts = (_layout(table, options, True), *(_layout(other, options, None) for other in table.tables("also")))
    codecs = {form.codec for layout in layouts for form in layout.forms}
    tag, escapes = table.table("tag"), table.table("escapes")
    calls = CallFormat(
        **_identity(name, table, framing),
        layouts=layouts,
        pair=_pair(table, Codec.ELEMENTS in codecs) if "pair" in table or codecs & _PAIRED else None,
        quote=table.marker("quote") if "quote" in table or Codec.LITERAL in codecs else "",
        name_key=table.get("name_key", str, "name"),
        argument_keys=table.markers("argument_keys") or ("arguments",),
        escapes={key: escapes.marker(key) for key in escapes.names()},
        id_template=_id(table) if "id" in table else None,
        id_length=table.get("id_length", int, None),
        tag=_hints(tag),
        engine_owns_tag=frozenset(tag.markers("left_to")),
        result_opener=table.get("result_opener", str, ""),
        result_closer=table.get("result_closer", str, ""),
        id_key=table.get("id_key", str, ""),
    )
    if calls.id_length is not None and not 4 <= calls.id_length <= 64:
        raise table.error("id_length", "must be from 4 to 64")
    for form in (form for layout in layouts for form in layout.forms):
        if form.codec is not Codec.OBJECT and "name" not in form.head.fields and calls.id_template is None:
            raise table.error("call", "must hold {name}, or an {id} whose shape the key `id` gives")
    return calls


def _hints(table: Table) -> TagHints:
    """Each hint but the style has the name, the type and the default of its field."""
    style = table.choice("style", _TAG_STYLES, "") or None
    others = [hint for hint in dataclasses.fields(TagHints) if hint.name != "style"]
    return TagHints(style, **{hint.name: table.get(hint.name, type(hint.default), hint.default) for hint in others})


def _layout(table: Table, options: dict[str, tuple[str, ...]], in_tag: bool | None, written: str = "") -> Layout:
    in_tag = in_tag or table.get("in_tag", bool, False)
    section = _template(table, "section", written or table.get("section", str, "{calls}"), ("calls",))
    if section.fields != ("calls",):
        raise table.error("section", "must hold {calls} once")
    opening, closing = section.around("calls")
    forms = [
        _form(table, key, text, in_tag and key == "call")
        for key in ("call", "variants")
        for form in table.markers(key, required=key == "call")
        for text in _expanded(form, options)
    ]
    unmarked = table.get("unmarked", bool, False)
    if closing.steps and not opening.steps:
        raise table.error("section", "has a closing, so it needs an opening before {calls}")
    at_start = table.get("at_start", bool, False)
    for form in forms:
        opens_with_name = at_start and form.head.steps[:1] == (Field("name"),)
        if opening.opener or form.head.opener or opens_with_name:
            continue
        if not unmarked:
            raise table.error("call", "must begin with a marker, or stand in a `section`; or else set unmarked = true")
        if form.codec is not Codec.OBJECT:
            complaint = "must begin with some text or with {object}, or stand in a `section`; or set at_start = true"
            raise table.error("call", complaint)
    after_text = table.get("after_text", bool, False)
    if after_text and not unmarked:
        raise table.error("after_text", "is for a layout with unmarked = true")
    separator = _template(table, "separator", table.get("separator", str, ""), ())
    return Layout(opening, tuple(forms), separator, closing, unmarked, at_start or unmarked, after_text)


def _expanded(text: str, options: dict[str, tuple[str, ...]]) -> list[str]:
    """One text for each combination of the choices that it names."""
    parts = Template.parse(text).parts
    alternatives = [
        (part,) if isinstance(part, str) else options.get(part.name, (f"{{{part.name}}}",)) for part in parts
    ]
    return ["".join(combination) for combination in itertools.product(*alternatives)]


def _form(table: Table, key: str, text: str, in_tag: bool) -> CallForm:
    template = _template(table, key, text, ("name", "id", "index", *(() if in_tag else ("any",)), *_CODECS))
    codecs = [field for field in template.fields if field in _CODECS]
    if len(codecs) > 1 or (not codecs and key == "call"):
        listed = ", ".join(f"{{{codec}}}" for codec in _CODECS)
        raise table.error(key, f"must hold its arguments once, as one of {listed}")
    codec = Codec(codecs[0]) if codecs else None
    head, tail = template.around(codec.value) if codec else (template, Template())
    if tail.fields:
        raise table.error(key, f"{{{tail.fields[0]}}} must come before the arguments")
    if codec is not Codec.OBJECT and not {"name", "id"} & set(head.fields):
        raise table.error(key, "must hold {name} before the arguments; for a JSON object with both, write {object}")
    if codec in (*_PAIRED, Codec.PYTHON) and not tail.opener:
        raise table.error(key, f"needs a marker after {{{codecs[0]}}}, to show where the arguments end")
    _check_separated(table, key, head, may_end=("name",) if codec not in (None, Codec.PYTHON) else ())
    return CallForm(head, codec, tail, in_tag)


def _pair(table: Table, nested: bool) -> PairForm:
    template = _template(table, "pair", table.marker("pair"), ("key", "type", "value"))
    if template.fields.count("value") != 1:
        raise table.error("pair", "must hold {value} once")
    head, tail = template.around("value")
    if "key" not in head.fields or not head.opener or not tail.opener:
        raise table.error("pair", "must be a marker, {key}, a marker, {value} and a closing marker")
    if tail.fields != (("key",) if nested else ()):
        raise table.error("pair", "repeats {key} after {value} for {elements}, and has no field there for {pairs}")
    _check_separated(table, "pair", head, may_end=())
    before, after = head.render(), tail.render()
    return PairForm(
        head=head,
        tail=tail,
        padding=(before[len(before.rstrip()) :], after[: len(after) - len(after.lstrip())]),
        string_type=table.get("string_type", str, "string"),
        json_type=table.get("json_type", str, ""),
        item_key=table.get("item_key", str, "item"),
        verbatim=_verbatim(table) if "verbatim" in table else None,
    )


def _verbatim(table: Table) -> tuple[str, str]:
    opener, value, closer = table.marker("verbatim").partition("{value}")
    if not (opener and value and closer):
        raise table.error("verbatim", "must be a marker, {value} and a closing marker")
    return opener, closer


def _id(table: Table) -> Template:
    template = _template(table, "id", table.marker("id"), ("name", "index"))
    if template.fields != ("name", "index"):
        raise table.error("id", "must hold {name} and then {index}")
    return template


def _check_separated(table: Table, key: str, template: Template, may_end: tuple[str, ...]) -> None:
    for step, following in itertools.zip_longest(template.steps, template.steps[1:]):
        if isinstance(step, Field) and not isinstance(following, str) and (following or step.name not in may_end):
            raise table.error(key, f"needs a marker after {{{step.name}}}, to show where it ends")


def _template(table: Table, key: str, text: str, fields: tuple[str, ...]) -> Template:
    template = Template.parse(text)
    for field in template.fields:
        if field not in fields:
            known = ", ".join(f"{{{name}}}" for name in (*fields, SPACE.name))
            raise table.error(key, f"has the unknown field {{{field}}}; the fields here are {known}")
    return template
