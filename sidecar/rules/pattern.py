"""The case-blind globs of `model` blocks."""

import re
from fnmatch import fnmatchcase

_WILDCARD = re.compile(r"[*?]|\[!?+\]?+[^\]]*\]")


class Pattern:
    __slots__ = ("_glob", "_longest_literal", "specificity", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._glob = text.casefold()
        literals = _WILDCARD.split(self._glob)
        self._longest_literal = max(literals, key=len)
        self.specificity = sum(map(len, literals))

    def matches(self, name: str) -> bool:
        name = name.casefold()
        # fnmatch compiles a regular expression for each glob that it sees; the substring test spares it nearly all.
        return self._longest_literal in name and fnmatchcase(name, self._glob)
