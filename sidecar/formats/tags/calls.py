"""The grammar of what follows the reasoning: calls, an answer, or both."""

from collections.abc import Sequence

from sidecar.formats.parser.codecs.json_text import quoted
from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.spec.model import AnswerBlock, CallForm, CallFormat, Codec, Layout, Tool
from sidecar.formats.spec.template import SPACE, Template, shared_start
from sidecar.formats.tags.arguments import ArgumentsWriter, as_one_tag
from sidecar.formats.tags.nodes import GAP, INDENTATION, Node, any_text, const, one_of, optional, regex, sequence, tag

_INDEX = regex("[0-9]{1,6}")
_ID = regex("[A-Za-z0-9_-]{1,64}")


def calls_tag(
    syntax: Syntax, tools: Sequence[Tool], *, required: bool, parallel: bool, read_by: str | None = None
) -> Node:
    """Calls to these tools. Unless they are `required`, free text may stand around them or in their place.

    `read_by` names the engine whose own parser will read the calls, if the sidecar's does not.
    """
    calls, answer = syntax.calls, syntax.answer
    if calls is None or not tools:
        return free_text(syntax)
    if read_by is not None:
        calls = calls.read_by.get(read_by, calls)
    layouts = [layout for layout in calls.layouts if any(form.in_tag for form in layout.forms)]
    if answer is None and not required:
        return _among_text(syntax, calls, layouts, tools, parallel)
    sections = one_of(*(_section(calls, layouts_alike, tools, parallel) for layouts_alike in _grouped(layouts)))
    if answer is None:
        return _at_start(calls, sections)
    return _after_answer(syntax, calls, answer, sections, required)


def answer_tag(syntax: Syntax, constraint: Node) -> Node:
    """An answer that is exactly what the constraint allows, inside the family's answer markers if it has any."""
    answer = syntax.answer
    if answer is None:
        return constraint
    return sequence(_maybe(answer.joiner), _opener(answer), constraint, _closer(answer), _maybe(answer.end))


def _maybe(marker: str) -> Node | None:
    return optional(marker) if marker else None


def _opener(answer: AnswerBlock) -> Node:
    opener = one_of(*(const(opener.render()) for opener in answer.openers if not opener.fields))
    return optional(opener) if answer.always else opener


def _closer(answer: AnswerBlock) -> Node | None:
    """Optional, because in some families it is the stop token, which a grammar must not ask for."""
    if not answer.closers:
        return None
    return optional(one_of(*map(const, answer.closers)))


def free_text(syntax: Syntax) -> Node:
    """An answer in which the model cannot start to reason again."""
    return answer_tag(syntax, any_text(_never_in_text(syntax)))


def _never_in_text(syntax: Syntax) -> list[str]:
    """Markers that would make the parser, or the model, leave the answer.

    The reasoning's closer is not one. SmolLM3 doubles it after a tool's result, and gives no answer if it may not.
    """
    markers = [syntax.reasoning.opener.strip()] if syntax.reasoning else []
    if syntax.answer:
        markers += [*([syntax.reasoning.closer] if syntax.reasoning else []), *syntax.answer.enders]
        markers += syntax.call_openers
    return markers


def _at_start(calls: CallFormat, sections: Node) -> Node:
    return sequence(GAP, sections) if calls.tag.leading_gap else sections


def _after_answer(syntax: Syntax, calls: CallFormat, answer: AnswerBlock, sections: Node, required: bool) -> Node:
    """Calls in a family whose text is a block of its own, which comes before them."""
    text = None if required else any_text(_never_in_text(syntax))
    block = sequence(_opener(answer), text, *answer.closers[:1], answer.joiner)
    if answer.always:
        blocks: list[Node | None] = [block, sections]
    else:  # calls are blocks like any other, so they have a closer too
        blocks = [sections, _maybe(calls.tag.closer) or _closer(answer)]
        if not required:
            blocks.insert(0, optional(block))
    with_calls = sequence(_maybe(answer.joiner), *blocks, _maybe(answer.end))
    if text is None:
        return with_calls
    return one_of(with_calls, answer_tag(syntax, text))


def _among_text(
    syntax: Syntax, calls: CallFormat, layouts: list[Layout], tools: Sequence[Tool], parallel: bool
) -> Node:
    leading: list[Node] = []  # sections that are the whole reply
    trailing: list[Node] = []  # sections that nothing closes, so no text can follow them
    tags: list[Node] = []
    # Free text must not hold what the parser would take for a call, or that call would escape its schema.
    excludes = _never_in_text(syntax)
    for layout in layouts:
        if layout.at_start:
            leading.append(_at_start(calls, _section(calls, [layout], tools, parallel)))
            excludes += _starts(calls, layout, tools)
        elif layout.closing.steps:
            tags.append(_section(calls, [layout], tools, parallel))
        elif layout.opening.steps:
            trailing.append(_section(calls, [layout], tools, parallel))
        else:
            tags += _each(calls, [layout], tools)
    triggers = [opener for opener in calls.openers if any(entry["begin"].startswith(opener) for entry in tags)]
    text = any_text(excludes + [opener for opener in syntax.call_openers if opener not in triggers])
    if tags:
        text |= {"type": "triggered_tags", "triggers": triggers, "tags": tags, "stop_after_first": not parallel}
    if trailing:
        text = sequence(text, optional(one_of(*trailing)))
    return one_of(*leading, text)


def _starts(calls: CallFormat, layout: Layout, tools: Sequence[Tool]) -> list[str]:
    """The texts that commit a model to a call that has no marker."""
    form = layout.forms[0]
    if form.codec is Codec.OBJECT:
        return [f'{layout.opening.render()}{form.head.render()}{{{quoted(calls.name_key)}: "']
    return [layout.opening.render() + form.head.render(name=tool.name) for tool in tools]


def _grouped(layouts: list[Layout]) -> list[list[Layout]]:
    """Layouts that differ only in their calls' heads, whose calls may therefore be mixed in one section."""
    groups: dict[tuple[Template, ...], list[Layout]] = {}
    for layout in layouts:
        groups.setdefault((layout.opening, layout.separator, layout.closing), []).append(layout)
    return list(groups.values())


def _section(calls: CallFormat, layouts: list[Layout], tools: Sequence[Tool], parallel: bool) -> Node:
    layout = layouts[0]
    each, separator = _each(calls, layouts, tools), layout.separator.render()
    stands_alone = not separator and not layout.opening.steps
    if calls.tag.indented and layout.closing.steps:
        each, separator = [tag(INDENTATION, entry, INDENTATION) for entry in each], separator.strip()
    elif separator.isspace() or stands_alone:
        # Models differ on the line break between calls, and some write one after the last.
        each, separator = [_then_gap(entry) for entry in each], ""
    section = {
        "type": "tags_with_separator",
        "tags": each,
        "separator": separator,
        "at_least_one": True,
        "stop_after_first": not parallel,
    }
    items = (*_written(layout.opening, calls), section, *_written(layout.closing, calls))
    if not layout.closing.steps:  # xgrammar refuses a list in a tag that has no end
        return sequence(*items)
    return tag(*items)


def _then_gap(call: Node) -> Node:
    """The end stays in a tag of its own, since xgrammar wants one after content of unlimited length."""
    if not call["end"]:
        return tag(call["begin"], call["content"], GAP)
    return tag(call["begin"], call | {"begin": ""}, GAP)


def _each(calls: CallFormat, layouts: list[Layout], tools: Sequence[Tool]) -> list[Node]:
    """The `tag`s for one call. Forms that differ only in their heads share them, so that a schema is compiled once."""
    groups: dict[tuple[Codec | None, Template], list[CallForm]] = {}
    for form in (form for layout in layouts for form in layout.forms if form.in_tag):
        groups.setdefault((form.codec, form.tail), []).append(form)
    return [entry for forms in groups.values() for entry in _in_forms(calls, forms, tools)]


def _in_forms(calls: CallFormat, forms: list[CallForm], tools: Sequence[Tool]) -> list[Node]:
    """One `tag` for all the tools whose grammar is our own, and one for each that is left to xgrammar's converter."""
    writer = ArgumentsWriter(calls, forms[0].codec, tools)
    own: list[Node] = []
    tags: list[Node] = []
    for tool in tools:
        arguments = writer.node(tool)
        place = own if arguments["type"] == "fragment" else tags
        place.append(_call(calls, forms, tool, arguments))
    if own:
        tags.append(as_one_tag(writer.rules, own))
    return tags


def _call(calls: CallFormat, forms: list[CallForm], tool: Tool, written: Node) -> Node:
    codec = forms[0].codec
    heads = [_written(form.head, calls, tool.name) for form in forms]
    tail = _written(forms[0].tail, calls)
    if codec in (Codec.PAIRS, Codec.ELEMENTS):  # their grammar has whitespace around it, also when it is empty
        for head in heads:
            if isinstance(head[-1], str) and not calls.tag.line_break_after_name:
                head[-1] = head[-1].rstrip()
        if isinstance(tail[0], str):
            tail[0] = tail[0].lstrip()
    arguments: list[Node | str] = [written]
    if codec is Codec.OBJECT:
        arguments = _object(calls, tool.name, arguments[0])
    return tag(*_either(heads), *arguments, *tail)


def _object(calls: CallFormat, name: str, arguments: Node | str) -> list[Node | str]:
    """The JSON object that holds a name and its arguments. An id may stand before them or after them."""
    edge: Node | str = ""
    space: Node | str = " "
    if calls.tag.indented:
        edge = space = INDENTATION
    id_first: Node | str = ""
    id_last: Node | str = ""
    if calls.id_key:
        member = (f"{quoted(calls.id_key)}:", space, '"', _ID, '"')
        id_first, id_last = optional(sequence(*member, ",", space)), optional(sequence(",", space, *member))
    key = one_of(*(sequence(f"{quoted(key)}:", space) for key in calls.argument_keys))
    named = (f"{quoted(calls.name_key)}:", space, f"{quoted(name)},", space)
    return ["{", edge, id_first, *named, key, arguments, id_last, edge, "}"]


def _either(heads: list[list[Node | str]]) -> list[Node | str]:
    """Any one of the heads, with their common beginning in front, where a trigger can find it."""
    if len(heads) == 1:
        return heads[0]
    tags = [tag(*head) for head in heads]
    common = shared_start([entry["begin"] for entry in tags])
    rests = (sequence(entry["begin"][len(common) :], entry["content"], entry["end"]) for entry in tags)
    return [common, one_of(*rests)]


def _written(template: Template, calls: CallFormat, name: str = "") -> list[Node | str]:
    items: list[Node | str] = []
    for part in template.parts:
        if isinstance(part, str):
            items.append(part)
        elif part == SPACE:
            items.append(GAP)
        elif part.name == "name":
            items.append(calls.escape(name))
        elif part.name == "index":
            items.append(_INDEX)
        elif calls.id_template:
            items += _written(calls.id_template, calls, name)
        else:
            items.append(_ID)
    return items
