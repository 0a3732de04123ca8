"""The case-blind globs of `model` blocks, aliases and callers."""

import re
from fnmatch import fnmatchcase

from sidecar.rules.source import Place

_WILDCARD = re.compile(r"[*?]|\[!?+\]?+[^\]]{0,256}+\]")


class Pattern:
    __slots__ = ("_glob", "_longest_literal", "place", "specificity", "text")

    def __init__(self, text: str, place: Place) -> None:
        self.text = text
        self.place = place
        self._glob = text.casefold()
        literals = _WILDCARD.split(self._glob)
        self._longest_literal = max(literals, key=len)
        self.specificity = sum(map(len, literals))

    def matches(self, name: str) -> bool:
        name = name.casefold()
        # fnmatch compiles a regular expression for each glob that it sees; the substring test spares it nearly all.
        return self._longest_literal in name and fnmatchcase(name, self._glob)

    def example(self) -> str:
        """A short name that the glob matches."""
        return _WILDCARD.sub(_fill, self._glob) or "model"


def _fill(wildcard: re.Match[str]) -> str:
    if wildcard[0] == "*":
        return ""
    return next((char for char in "x0_" + wildcard[0] if fnmatchcase(char, wildcard[0])), "")
