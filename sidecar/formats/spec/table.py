"""Checked access to one table of a TOML file."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

from sidecar.errors import ConfigError
from sidecar.terminal import printable

Data = dict[str, Any]

_KINDS = {str: "a string", int: "a whole number", bool: "true or false", dict: "a table", list: "a list"}


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint to put after a complaint about a word."""
    known = sorted(known)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"expected one of {', '.join(known)}"


def parse_toml(path: str, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r" \(at line (\d+), column (\d+)\)", str(error))
        line, column = place.groups() if place else (text.count("\n") + 1, 1)
        hint = _hint(text.removeprefix("\ufeff").split("\n")[int(line) - 1][int(column) - 1 :][:1])
        raise _error(f"{path}:{line}:{column}: not valid TOML: {str(error).split(' (at ')[0]}{hint}") from None
    except (RecursionError, ValueError):
        raise _error(f"{path}:1:1: not valid TOML: a value is too deep or too long") from None


def _hint(character: str) -> str:
    """For what pasting leaves in a file."""
    if character == "`":
        return "; remove the Markdown fence"
    if character.isascii():
        return ""
    return f"; it has U+{ord(character):04X} ({unicodedata.name(character, 'not printable').lower()})"


def _error(message: str) -> ConfigError:
    """A message quotes the file's name, keys and values, which may hold anything."""
    return ConfigError(printable(message))


class Table:
    """Remembers which keys were asked for, so that `finish` can refuse all others."""

    def __init__(self, path: str, text: str, data: dict[str, Any], prefix: str = "") -> None:
        self._path = path
        self._text = text
        self._data = data
        self._prefix = prefix
        self._known: set[str] = set()
        self._children: list[Table] = []

    def __contains__(self, key: str) -> bool:
        self._known.add(key)
        return key in self._data

    def names(self) -> list[str]:
        self._known.update(self._data)
        return list(self._data)

    def get(self, key: str, kind: type, default: Any) -> Any:
        if key not in self:
            return default
        if type(self._data[key]) is not kind:
            raise self.error(key, f"must be {_KINDS[kind]}")
        return self._data[key]

    def choice(self, key: str, choices: tuple[str, ...], default: str) -> str:
        value: str = self.get(key, str, default)
        if key in self and value not in choices:
            raise self.error(key, f"cannot be `{value}`; {nearest(value, choices)}")
        return value

    def marker(self, key: str) -> str:
        """A string that must be there, and hold more than whitespace."""
        self.get(key, str, None)
        return self.markers(key, required=True)[0]

    def texts(self, key: str) -> tuple[str, ...]:
        """A string, or a list of strings."""
        value = self._data[key] if key in self else []
        texts = [value] if isinstance(value, str) else value
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise self.error(key, "must be a string or a list of strings")
        return tuple(texts)

    def markers(self, key: str, required: bool = False) -> tuple[str, ...]:
        markers = self.texts(key)
        if required and not markers:
            misspelt = difflib.get_close_matches(key, set(self._data) - self._known, n=1, cutoff=0.75)
            if misspelt:
                raise self.error(misspelt[0], f"is not a known key; did you mean `{key}`?")
            raise self.error(key, "is missing")
        if not all(marker.strip() for marker in markers):
            raise self.error(key, "must not be blank")
        return markers

    def table(self, key: str) -> "Table":
        return self._child(key, self.get(key, dict, {}))

    def table_over(self, key: str, base: "Table", merge: Callable[[Data, Data], Data]) -> "Table":
        """A table whose keys are laid over those of another."""
        child = self._child(key, merge(base._data, self.get(key, dict, {})))
        child._known.update(base._data)
        return child

    def tables(self, key: str) -> list["Table"]:
        return [self._child(key, entry) for entry in self._entries(key)]

    def tables_over(self, key: str, base: "Table", merge: Callable[[Data, Data], Data]) -> list["Table"]:
        return [self._child(key, merge(base._data, entry)) for entry in self._entries(key)]

    def _entries(self, key: str) -> list[Data]:
        entries: list[Data] = self.get(key, list, [])
        if not all(isinstance(entry, dict) for entry in entries):
            raise self.error(key, f"must be written as [[{self._prefix}{key}]] tables")
        return entries

    def finish(self) -> None:
        for key in self._data:
            if key not in self._known:
                raise self.error(key, f"is not a known key; {nearest(key, self._known)}")
        for child in self._children:
            child.finish()

    def error(self, key: str, complaint: str) -> ConfigError:
        subject = f"`{self._prefix}{key}` " if key else ""
        return _error(f"{self._path}:{self._line(key)}:1: {subject}{complaint}")

    def _child(self, key: str, data: dict[str, Any]) -> "Table":
        self._children.append(Table(self._path, self._text, data, f"{self._prefix}{key}."))
        return self._children[-1]

    def _line(self, key: str) -> int:
        """tomllib keeps no positions, so look for each name of the key's path in turn."""
        position = 0
        for name in filter(None, f"{self._prefix}{key}".split(".")):
            pattern = re.compile(rf"^[ \t\[]*(?:[\w-]+\.)*{re.escape(name)}[ \t]*[=.\]]", re.MULTILINE)
            if found := pattern.search(self._text, position):
                position = found.start()
        return self._text.count("\n", 0, position) + 1
