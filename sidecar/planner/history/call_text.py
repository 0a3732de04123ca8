"""Writes calls as the model itself writes them: the first layout of its format, with that layout's line breaks."""

import json
from typing import Any, NamedTuple

from sidecar.formats import CallFormat, Codec, PairForm
from sidecar.jsonio import Json

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", list: "array", dict: "object", type(None): "null"}


class EarlierCall(NamedTuple):
    id: str
    name: str
    arguments: Json


def calls_text(calls: list[EarlierCall], syntax: CallFormat | None) -> str:
    """With no known syntax, each call is a line of JSON."""
    if syntax is None:
        return "\n".join(_json({"name": call.name, "arguments": call.arguments}) for call in calls)
    layout = syntax.layouts[0]
    form = layout.forms[0]
    written = []
    for index, call in enumerate(calls, 1):
        head = form.head.render(name=syntax.escape(call.name), id=call.id, index=str(index))
        written.append(head + _arguments(call, form.codec, syntax) + form.tail.render())
    return layout.opening.render() + layout.separator.render().join(written) + layout.closing.render()


def before_calls(syntax: CallFormat | None, *, after_text: bool) -> str:
    """A call follows text as it follows another call, unless a section's marker comes between."""
    layout = syntax.layouts[0] if syntax else None
    if layout and layout.opens_with_name:
        return layout.separator.render()  # the template has opened a block for text, even for none
    if not after_text:
        return ""
    if layout is None or layout.at_start:
        return "\n"
    separator = layout.separator.render()
    return separator if separator.isspace() and not layout.opening.steps else ""


def _arguments(call: EarlierCall, codec: Codec | None, syntax: CallFormat) -> str:
    if codec is Codec.JSON:
        return _json(call.arguments)
    if codec is Codec.OBJECT:
        identity = {syntax.id_key: call.id} if syntax.id_key else {}
        return _json({**identity, syntax.name_key: call.name, syntax.argument_keys[0]: call.arguments})
    if codec is Codec.PYTHON:
        return ", ".join(f"{key}={_python(value)}" for key, value in call.arguments.items())
    if codec is Codec.LITERAL:
        return _literal(call.arguments, syntax.quote)
    assert syntax.pair is not None
    if codec is Codec.ELEMENTS:
        return _elements(call.arguments, syntax.pair)
    before_pairs = syntax.layouts[0].forms[0].head.render(name=call.name)
    separator = "\n" if before_pairs.endswith("\n") else ""
    return separator.join(_pair(syntax.escape(key), value, syntax.pair) for key, value in call.arguments.items())


def _pair(key: str, value: Any, form: PairForm) -> str:
    if not isinstance(value, str):
        kind = form.json_type or _JSON_TYPES[type(value)]
        return form.head.render(key=key, type=kind) + _json(value) + form.tail.render()
    text = value
    if form.verbatim and any(character in text for character in "<&\n"):
        text = form.verbatim[0] + text + form.verbatim[1]
    return form.head.render(key=key, type=form.string_type) + text + form.tail.render()


def _elements(value: Any, form: PairForm) -> str:
    if isinstance(value, dict):
        entries = list(value.items())
    elif isinstance(value, list):
        entries = [(form.item_key, entry) for entry in value]
    else:
        return value if isinstance(value, str) else _json(value)
    return "".join(
        form.head.render(key=key) + _elements(entry, form) + form.tail.render(key=key) for key, entry in entries
    )


def _python(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(key)}: {_python(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_python, value)) + "]"
    return _json(value) if isinstance(value, str) else repr(value)


def _literal(value: Any, quote: str) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_literal(entry, quote)}" for key, entry in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_literal(entry, quote) for entry in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)


def _json(value: Any) -> str:
    """With the spaces of a template's `tojson`, which is how models saw their calls in training."""
    return json.dumps(value, ensure_ascii=False)
