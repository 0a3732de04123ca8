"""A call's arguments as the text of a JSON object, which is all that a template or Anthropic's API can hold."""

import json
from typing import Any

from sidecar import jsonio

UNPARSED = "_unparsed_arguments"
"""The one member of the object that stands for arguments that are cut, or no object. It holds their text."""


def is_object_text(arguments: str) -> bool:
    try:
        return jsonio.standard_members(arguments.encode()) is not None
    except (ValueError, RecursionError):
        return False


def arguments_text(given: object) -> str:
    """A call's arguments, which a client gives as text or as a value."""
    return as_object_text(given if isinstance(given, str) else jsonio.dumps(given).decode())


def as_object_text(arguments: str) -> str:
    """An object's text is returned as it is, and no other text is lost."""
    if is_object_text(arguments):
        return arguments
    if arguments.strip() in ("", "null"):
        return "{}"
    value = _lenient(arguments)
    if isinstance(value, str):  # encoded twice
        value = _lenient(value or "{}")
    if isinstance(value, dict) and is_object_text(mended := json.dumps(value, ensure_ascii=False)):
        return mended
    return json.dumps({UNPARSED: arguments.encode(errors="replace").decode()}, ensure_ascii=False)


def _lenient(text: str) -> Any:
    """Takes the bare line breaks that models write inside strings. None if it is not JSON."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
