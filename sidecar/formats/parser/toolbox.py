"""The tools that one request offers, as a parser needs them."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

from sidecar.formats.parser.cursor import Cursor, Reading
from sidecar.formats.spec.model import Tool
from sidecar.formats.spec.template import Template, shared_start
from sidecar.schema.view import Schema

_PLAIN_NAME = re.compile(r"\w[\w-]*")
_END_OF_NAMESPACE = re.compile(r"[.:/]|__")
_EMPTY_PREFIX = re.compile(r"\A(?:functions?|tools?|default_api)(?:[.:/_-]|::|__)(?=[^\W_])", re.IGNORECASE)
_LONGEST_NAME = 256


class Toolbox:
    """Each index is built when it is first needed, so that the cost of a call does not grow with the tools on offer."""

    def __init__(self, tools: Sequence[Tool], escape: Callable[[str], str] = str) -> None:
        self._tools = tools
        self._escape = escape
        self._schemas: dict[str | None, Schema] = {}

    @cached_property
    def offered(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self._tools}

    def schema(self, name: str | None) -> Schema:
        if name not in self._schemas:
            tool = self.offered.get(name or "")
            self._schemas[name] = tool.schema() if tool else Schema(None)
        return self._schemas[name]

    def name_meant(self, written: str) -> str | None:
        """The offered name that is written, or the only one that it can stand for.

        A name may differ in case, lack its namespace, or have a prefix that names nothing, such as `functions.`
        or the name itself. Any other prefix may be the namespace of another tool.
        """
        if written in self.offered:
            return written
        if len(written) > _LONGEST_NAME:
            return None
        namespace, _, name = written.partition(".")
        bare = name if name == namespace else _EMPTY_PREFIX.sub("", written)
        for folded in (_folded(written), _folded(bare)):
            if candidates := set(self._by_folded_name.get(folded) or self._by_folded_ending.get(folded, [])):
                return candidates.pop() if len(candidates) == 1 else None
        return None

    def takes(self, name: str | None, arguments: str) -> bool:
        """Whether a tool lists all of these arguments, or lists none at all."""
        declared = self.schema(name).declared
        return not declared or json.loads(arguments, parse_int=str).keys() <= declared.keys()

    def odd_names_ahead(self, cursor: Cursor) -> Reading[list[str]]:
        """The names that come next and could be taken for markup or for prose, the longest first. None is read."""
        spellings, found = self._sorted_odd_spellings, []
        first, end = 0, len(spellings)  # those that the text may yet turn out to begin with
        while first < end:
            shared = shared_start((spellings[first], spellings[end - 1]))
            if shared and not (yield from cursor.sees(shared)):
                break
            if spellings[first] == shared:
                found.append(self._odd_names[shared])
                first += 1
                continue
            ahead = yield from cursor.peek(len(shared) + 1)
            if ahead == shared:
                break
            first = bisect_left(spellings, ahead, first, end)
            end = bisect_right(spellings, ahead, first, end, key=lambda spelling: spelling[: len(ahead)])
        return found[::-1]

    def name_in(self, written: str, template: Template) -> str | None:
        """The tool that an id names. Models drop the prefix or the punctuation, or copy an id of another shape."""
        prefix, pattern = _id_shape(template)
        if numbered := pattern.fullmatch(written.removeprefix(prefix)):
            return numbered.group(1)
        squeezed = _squeezed(written).removeprefix(_squeezed(prefix))
        shortest = len(squeezed.rstrip("0123456789"))
        for length in range(len(squeezed), shortest - 1, -1):  # any of the last digits may be the call's number
            if name := self._by_squeezed_name.get(squeezed[:length]):
                return name
        if prefix and written.startswith(prefix):
            return written.removeprefix(prefix) or None
        if len(self._tools) == 1:
            return self._tools[0].name
        return None

    def name_for(self, arguments: str) -> str | None:
        """The one tool that takes these arguments, if there is only one."""
        keys = set(json.loads(arguments, parse_int=str))
        candidates = min((self._by_key.get(key, []) for key in keys), key=len, default=self._needing_no_key)
        fitting = []
        for name in candidates:
            schema = self.schema(name)
            if schema.required <= keys <= schema.declared.keys():
                fitting.append(name)
            if len(fitting) > 1:
                return None
        return fitting[0] if fitting else None

    def name_with_key(self, key: str) -> str | None:
        """The one tool that lists this key, if there is only one."""
        names = self._by_key.get(key, [])
        return names[0] if len(names) == 1 else None

    @cached_property
    def every_key(self) -> Schema:
        """A schema that lists the keys of all the tools."""
        return Schema({"properties": {key: {} for key in self._by_key}})

    @cached_property
    def _odd_names(self) -> dict[str, str]:
        """By their spelling on the wire."""
        return {self._escape(name): name for name in self.offered if name and not _PLAIN_NAME.fullmatch(name)}

    @cached_property
    def _sorted_odd_spellings(self) -> list[str]:
        return sorted(self._odd_names)

    @cached_property
    def _by_squeezed_name(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for name in sorted(self.offered, key=len, reverse=True):
            names.setdefault(_squeezed(name), name)
        return names

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.offered:
            if folded := _folded(name):
                names.setdefault(folded, []).append(name)
        return names

    @cached_property
    def _by_folded_ending(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.offered:
            for folded in filter(None, map(_folded, _endings(name[-_LONGEST_NAME:]))):
                names.setdefault(folded, []).append(name)
        return names

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.offered:
            for key in self.schema(name).declared:
                names.setdefault(key, []).append(name)
        return names

    @cached_property
    def _needing_no_key(self) -> list[str]:
        return [name for name in self.offered if not self.schema(name).required]


@lru_cache(maxsize=16)
def _id_shape(template: Template) -> tuple[str, re.Pattern[str]]:
    """What comes before the name in an id, and a pattern for the rest."""
    before, after = template.around("name")
    counter = "".join(re.escape(part) if isinstance(part, str) else "[0-9]+" for part in after.parts)
    return before.render(), re.compile(f"(.+){counter}", re.DOTALL)


def _folded(name: str) -> str:
    """The same for `find_book`, `Find-Book` and `findBook`."""
    return name.strip().replace("_", "").replace("-", "").casefold()


def _endings(name: str) -> list[str]:
    """The name without each namespace that it may have, such as `files.` or `mcp__files__`."""
    return [name[prefix.end() :] for prefix in _END_OF_NAMESPACE.finditer(name)]


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
