"""Writes a format file, with a comment on each key."""

import json
import textwrap
from collections.abc import Iterable

from sidecar.jsonio import Json

_WIDTH = 118
_COMMENTS = {
    "extends": "A shipped format. What is not stated here is as in that one.",
    "sample": "A turn as the template renders it. It is parsed whenever this file is loaded.",
    "request_fields": "Sent with every request, so that the markers arrive as they are written here.",
    "reasoning.opener": "The markers around the reasoning.",
    "reasoning.reopens": "A block may open between any two others.",
    "reasoning.thinking_switch": "What switches thinking: the template's arguments (kwargs), the effort, or none.",
    "reasoning.native_thinking": "Whether it thinks unasked. With adaptive, a block is read but never demanded.",
    "reasoning.reasoning_starts": "Who opens the block: the prompt, or the model's output.",
    "reasoning.starts_after_tool": "The same after a tool's result; closed means that no reasoning comes.",
    "reasoning.efforts": "The efforts that the template takes.",
    "reasoning.prompt_switch": "Words in a message that the template obeys.",
    "reasoning.names": "The engines' own parsers that read it.",
    "answer.opener": "The markers around the answer.",
    "answer.joiner": "Between two blocks.",
    "answer.end": "After the last block.",
    "answer.always": "The block is written even when it is empty.",
    "calls.section": "Around all the calls of a turn.",
    "calls.call": "One call.",
    "calls.separator": "Between two calls.",
    "calls.unmarked": "Only an offered tool's name tells a call from an answer.",
    "calls.at_start": "A call counts only before any text, or straight after a marker.",
    "calls.after_text": "A call may also be glued to the end of a text.",
    "calls.id_key": "The object's key for an id.",
    "calls.verbatim": "Around a value that could be taken for markup.",
    "calls.tag": "The template's habits, which the structural tag has to allow.",
    "calls.pair": "One argument.",
    "calls.string_type": "The {type} of raw text.",
    "calls.json_type": "The {type} of any other value.",
    "calls.quote": "Around a string.",
    "calls.name_key": "The object's keys for the tool's name and its arguments.",
    "calls.id": "The shape of an id, which alone names the tool.",
}
_TABLES = ("reasoning", "answer", "calls")


def format_file(keys: Json, remarks: Iterable[str] = ()) -> str:
    """`remarks` are paragraphs for the file's head."""
    lines = [f"# {line}" for remark in remarks for line in textwrap.wrap(_printable(remark), _WIDTH)]
    lines.append("version = 1")
    lines += _entries({key: value for key, value in keys.items() if key not in _TABLES}, "")
    for table in _TABLES:
        if table in keys:
            lines += ["", f"[{table}]", *_entries(keys[table], f"{table}.")]
    return "\n".join(lines) + "\n"


def _entries(keys: Json, prefix: str) -> list[str]:
    lines = []
    for key, value in keys.items():
        if comment := _COMMENTS.get(prefix + key):
            lines.append(f"# {comment}")
        lines.append(f"{key} = {_value(value)}")
    return lines


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_value(member)}" for key, member in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return _printable(json.dumps(value, ensure_ascii=False))


def _printable(text: str) -> str:
    """A template's text goes to a terminal, and into a comment that a line break would end."""
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
