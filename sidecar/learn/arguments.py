"""Finds a call's arguments in its rendering, and the notation that they are in."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from sidecar.jsonio import Json
from sidecar.learn import markup
from sidecar.learn.turns import AWKWARD_LIST, AWKWARD_TEXT, FIRST_TEXT, NUMBER, NUMBER_KEY, TEXT_KEY, TurnCall, plain_id

_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class ArgumentSyntax:
    field_name: str
    """What stands for the arguments in a format's `call`."""
    keys: Json = field(default_factory=dict)
    """What it needs in the `[calls]` table."""

    def mask(self, text: str, call: TurnCall) -> str | None:
        """The text with the field in place of this call's arguments; None if they are not there."""
        span = self._span(text, call)
        if span is None:
            return None
        return f"{text[: span[0]]}{{{self.field_name}}}{text[span[1] :]}"

    def habits(self, awkward: str) -> Json:
        """Keys for what only the rendering of awkward values shows."""
        tag = {}
        if self.field_name in ("pairs", "elements"):
            tag = {"python_booleans": "True" in awkward, "python_values": repr(AWKWARD_LIST) in awkward}
        elif self.field_name == "python":
            tag = {"multiline_strings": AWKWARD_TEXT in awkward}
        elif self.field_name == "object":
            tag = {"indented": re.search(r"\{\n\s*\"", awkward) is not None}
        keys: Json = {}
        if any(tag.values()):
            keys["tag"] = {hint: True for hint, holds in tag.items() if holds}
        if self.field_name == "pairs" and (verbatim := self._verbatim(awkward)):
            keys["verbatim"] = verbatim
        return keys

    def _verbatim(self, awkward: str) -> str | None:
        """Markers that a template puts around a value only if that could be taken for markup."""
        head, _, tail = self.keys["pair"].partition("{value}")
        head = head.replace("{key}", TEXT_KEY).replace("{type}", self.keys.get("string_type", ""))
        before, value, after = awkward.partition(head)[2].partition(AWKWARD_TEXT)
        after = after.partition(tail)[0]
        return f"{before}{{value}}{after}" if before and value and after else None

    def _span(self, text: str, call: TurnCall) -> tuple[int, int] | None:
        if self.field_name in ("json", "object"):
            for start, end, value in _objects(text):
                holds_both = call.name in value.values() and call.arguments in value.values()
                if holds_both if self.field_name == "object" else value == call.arguments:
                    return start, end
            return None
        members = [self._member(key, value) for key, value in call.arguments.items()]
        if self.field_name == "literal":
            pattern = r"\{\s*" + r"\s*,\s*".join(members) + r"\s*\}"
        else:
            pattern = (r"\s*,\s*" if self.field_name == "python" else r"\s*").join(members)
        found = re.search(pattern, text)
        return found.span() if found else None

    def _member(self, key: str, value: object) -> str:
        """A pattern for one argument, which is a plain word or a number."""
        is_text = isinstance(value, str)
        if self.field_name == "python":
            return rf"{key}\s*=\s*[\"']{value}[\"']" if is_text else rf"{key}\s*=\s*{value}"
        if self.field_name == "literal":
            quote = re.escape(self.keys["quote"]) if is_text else ""
            return rf"{key}\s*:\s*{quote}{value}{quote}"
        pattern: str = re.escape(self.keys["pair"].strip())
        for name, written in (("key", key), ("type", r"\w+"), ("value", str(value))):
            pattern = pattern.replace(re.escape(f"{{{name}}}"), written)
        return pattern


def notations(text: str, call: TurnCall) -> Iterator[ArgumentSyntax]:
    """Those that the rendering of the call with a text and a number might be in, the likeliest first."""
    for _, _, value in _objects(text):
        name_keys = [key for key, member in value.items() if member == call.name]
        argument_keys = [key for key, member in value.items() if member == call.arguments]
        if name_keys and argument_keys:
            keys = {"name_key": name_keys[0], "argument_keys": argument_keys}
            if id_keys := [key for key, member in value.items() if member in (plain_id(call.name, 0), "0", "1")]:
                keys["id_key"] = id_keys[0]
            yield ArgumentSyntax("object", keys)
    yield ArgumentSyntax("json")
    yield ArgumentSyntax("python")
    if quoted := re.search(rf"\{{\s*{TEXT_KEY}\s*:\s*(\S+?){FIRST_TEXT}\1\s*,", text):
        yield ArgumentSyntax("literal", {"quote": quoted[1]})
    yield from _pairs(text)


def _objects(text: str) -> Iterator[tuple[int, int, Json]]:
    """Every JSON object, outer ones first, with its start and its end."""
    for brace in re.finditer(r"\{\s*[\"}]", text):
        try:
            value, end = _DECODER.raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        yield brace.start(), end, value


def _pairs(text: str) -> Iterator[ArgumentSyntax]:
    """What lies between the first value and the second key closes one pair and opens the next."""
    marks = (TEXT_KEY, FIRST_TEXT, NUMBER_KEY, str(NUMBER))
    parts, rest = [], text
    for mark in marks:
        before, found, rest = rest.partition(mark)
        if not found:
            return
        parts.append(before)
    before, before_text, between, before_number = parts
    between, after = between.replace(TEXT_KEY, "{key}"), rest.replace(NUMBER_KEY, "{key}")
    field_name = "elements" if "{key}" in between else "pairs"

    for middle, type_keys in _middles(before_text, before_number):
        for closer, opener in markup.splits(between):
            closer, opener = closer.rstrip(), opener.lstrip()
            if closer.strip() and opener and before.endswith(opener) and after.startswith(closer):
                yield ArgumentSyntax(field_name, {"pair": f"{opener}{{key}}{middle}{{value}}{closer}", **type_keys})


def _middles(before_text: str, before_number: str) -> Iterator[tuple[str, Json]]:
    """What stands between a key and its value, which may name the value's type."""
    if before_text == before_number:
        yield before_text, {}
        return
    start, end = markup.shared_start(before_text, before_number), markup.shared_end(before_text, before_number)
    string_type, number_type = (each.removeprefix(start).removesuffix(end) for each in (before_text, before_number))
    middle = f"{start}{{type}}{end}"
    if number_type in ("number", "integer"):
        yield middle, {"string_type": string_type}
    else:
        yield middle, {"string_type": string_type, "json_type": number_type}
