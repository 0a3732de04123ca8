"""Takes keys out of what is saved for other people to read."""

import json
import re
from collections.abc import Collection
from typing import Any

REMOVED = "[removed]"

_SECRET_NAME = re.compile(r"key|token(?![si])|secret|auth|credential|passw|cookie|headers", re.IGNORECASE)
_KEY_SHAPE = re.compile(r"\b(?:sk-|hf_|Bearer )[\w.~+/-]{16,}")
_SHORTEST_KEY = 5
_NEVER_A_WORD = 12  # a key of this length is removed even from the middle of other text
_SCHEMAS_AND_TEXT = ("messages", "tools", "response_format", "structured_outputs")
_MOST_FOUND = 64  # each costs a pass over all the text


def without_keys(value: Any, found: list[str]) -> Any:
    """Blots out members that are named like credentials, and adds their values to `found`."""
    if isinstance(value, list):
        return [without_keys(item, found) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if _SECRET_NAME.search(name) and (texts := _texts(item)):
            found += [text.split()[-1] for text in texts if len(text.strip()) >= _SHORTEST_KEY]
            del found[_MOST_FOUND:]
            kept[name] = REMOVED
        elif name in _SCHEMAS_AND_TEXT:
            kept[name] = item
        else:
            kept[name] = without_keys(item, found)
    return kept


def blotted(value: Any, secrets: Collection[str]) -> Any:
    """A key can also stand inside text: an engine's error may quote the request."""
    if isinstance(value, dict):
        long_secrets = [secret for secret in secrets if len(secret) >= _NEVER_A_WORD]
        return {blotted(name, long_secrets): blotted(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [blotted(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    for secret in secrets:
        if len(secret) >= _NEVER_A_WORD:
            value = value.replace(secret, REMOVED).replace(json.dumps(secret)[1:-1], REMOVED)
        elif secret in value:
            value = re.sub(rf"(?:(?<![^\W_])|(?<=\\[nrt])){re.escape(secret)}(?![^\W_])", REMOVED, value)
    return _KEY_SHAPE.sub(REMOVED, value)


def could_be_key(text: str) -> bool:
    """Clients must send some key, so against an open engine they send one such as `x`, which text is full of."""
    return len(text) >= _SHORTEST_KEY


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _texts(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
