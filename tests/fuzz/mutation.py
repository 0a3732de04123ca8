"""Small random changes to a text, or to a JSON value."""

import copy
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

ODD_CHARACTERS = (*"\"'\\{}[](),:;=<>|%#* \t\n\r0-.", "\0", "\x1b", "\u2028", "\ufeff", "İ", "²", "😀", "\udc80")
ODD_VALUES = (
    *(None, True, False, 0, 1, -1, 1.5, 2**63, 10**400, float("nan"), float("inf")),
    *("", " ", "x", "7", "true", "null", "{", "{}", "%s%d", '"\\', "\0\n", "\ud83d", "😀", "</think>"),
    *([], [None], [1], ["x"], [[]], [{}], {}, {"type": None}, {"type": []}, {"name": {}}, {"\ud83d": 1}),
)


def spoiled_text(text: str, words: Sequence[str], chance: Random) -> str:
    start = chance.randint(0, len(text))
    end = start + chance.choice((1, 1, 2, 4, 12, 30))
    match chance.randrange(6):
        case 0:
            return text[:start] + text[end:]
        case 1:
            return text[:end] + text[start:]
        case 2:
            return text[:start]
        case 3:
            return text[:start] + chance.choice(ODD_CHARACTERS) + text[start:]
        case 4:
            return text[:start] + chance.choice(words) + text[start:]
    return text[:start] + chance.choice(words) + text[end:]


class JsonSpoiler:
    """It never edits a value in place. Besides odd values, it grafts in the members of its well-formed examples."""

    def __init__(self, examples: Any) -> None:
        self._members = list(_members_in(examples))
        self._values: dict[str, list[Any]] = {}
        for name, value in self._members:
            self._values.setdefault(name, []).append(value)

    def spoiled(self, value: Any, chance: Random, name: str | None = None) -> Any:
        if not value or not isinstance(value, dict | list) or (name and chance.random() < 0.15):
            return self._replacement(name, chance)
        value, action = copy.copy(value), chance.random()
        place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if action < 0.08:
            del value[place]
        elif action < 0.2 and isinstance(value, dict):
            value.update([chance.choice(self._members)])
        elif action < 0.2:
            value.insert(place, chance.choice(value))
        else:
            value[place] = self.spoiled(value[place], chance, place if isinstance(value, dict) else name)
        return value

    def _replacement(self, name: str | None, chance: Random) -> Any:
        if name in self._values and chance.random() < 0.4:
            return chance.choice(self._values[name])
        return chance.choice(ODD_VALUES)


def _members_in(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for entry in value:
            yield from _members_in(entry)
