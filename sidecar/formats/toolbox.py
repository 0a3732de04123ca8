"""The tools that one request offers, as a parser needs them."""

import json
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

from sidecar.formats.model import Tool
from sidecar.formats.schema import Schema
from sidecar.formats.template import Template

_PLAIN_NAME = re.compile(r"\w[\w-]*")


class Toolbox:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools

    @cached_property
    def offered(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self._tools}

    @cached_property
    def odd_names(self) -> list[str]:
        """Names that could be taken for markup or for prose, the longest first."""
        return sorted((name for name in self.offered if not _PLAIN_NAME.fullmatch(name)), key=len, reverse=True)

    def schema(self, name: str | None) -> Schema:
        tool = self.offered.get(name or "")
        return Schema(tool.parameters if tool else None)

    def name_in(self, written: str, template: Template) -> str | None:
        """The tool that an id names. Models drop the prefix or the punctuation, or copy an id of another shape."""
        prefix, pattern = _id_shape(template)
        if numbered := pattern.fullmatch(written.removeprefix(prefix)):
            return numbered.group(1)
        squeezed = _squeezed(written).removeprefix(_squeezed(prefix))
        for name in sorted(self.offered, key=len, reverse=True):
            if re.fullmatch(f"{re.escape(_squeezed(name))}[0-9]*", squeezed):
                return name
        if prefix and written.startswith(prefix):
            return written.removeprefix(prefix) or None
        return self._tools[0].name if len(self._tools) == 1 else None

    def name_for(self, arguments: str) -> str | None:
        """The one tool that takes these arguments, if there is only one."""
        keys = set(json.loads(arguments, parse_int=str))
        schemas = {name: self.schema(name) for name in self.offered}
        fitting = [name for name, schema in schemas.items() if schema.required <= keys <= set(schema.keys)]
        return fitting[0] if len(fitting) == 1 else None


@lru_cache(maxsize=16)
def _id_shape(template: Template) -> tuple[str, re.Pattern[str]]:
    """What comes before the name in an id, and a pattern for the rest."""
    before, after = template.around("name")
    counter = "".join(re.escape(part) if isinstance(part, str) else "[0-9]+" for part in after.parts)
    return before.render(), re.compile(f"(.+){counter}", re.DOTALL)


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
