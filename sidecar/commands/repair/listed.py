"""Texts with no place of their own for reasoning: those in a list, and those that share an object with another."""

from collections.abc import Iterator
from typing import Any

from sidecar.engines import REASONING_FIELDS

TEXT = "text"
_COMPANIONS = (*REASONING_FIELDS, "tool_calls")


class NamedText:
    """The text at `holder[key][index]...`. What is split from it goes to `holder[KEY_reasoning]` and its like.

    Those have the shape of `holder[key]`, with null for a text that had nothing. One that is there in another shape
    is somebody's data: it reads as filled, and so is never written.
    """

    def __init__(self, holder: dict[str, Any], key: str, indexes: tuple[int, ...] = ()) -> None:
        self._holder = holder
        self._key = key
        self._indexes = indexes
        self.message = {name: self._read(f"{key}_{name}") for name in _COMPANIONS}
        """A stand-in that is shaped like a message. `save` writes its changes to the row."""
        self.message[TEXT] = self._read(key)
        self._as_read = dict(self.message)

    def save(self) -> None:
        self._write(self._key, self.message[TEXT])
        for name in _COMPANIONS:
            if self.message[name] is not self._as_read[name]:
                self._write(f"{self._key}_{name}", self.message[name])

    def _read(self, name: str) -> Any:
        value: Any = self._holder.get(name)
        texts = self._holder[self._key]
        for index in self._indexes:
            if not _is_as_long(value, texts):
                break
            value, texts = value[index], texts[index]
        return value

    def _write(self, name: str, value: Any) -> None:
        container: Any = self._holder
        place: str | int = name
        texts = self._holder[self._key]
        container.setdefault(name, None)
        for index in self._indexes:
            if not _is_as_long(container[place], texts):
                container[place] = _nulls_like(texts)
            container, place, texts = container[place], index, texts[index]
        container[place] = value


def texts_in(value: Any, indexes: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    """The indexes of each string in a list, or in a list of lists."""
    if isinstance(value, str):
        yield indexes
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from texts_in(item, (*indexes, index))


def _is_as_long(value: Any, texts: list[Any]) -> bool:
    return isinstance(value, list) and len(value) == len(texts)


def _nulls_like(texts: Any) -> Any:
    if isinstance(texts, list):
        return [_nulls_like(item) for item in texts]
    return None
