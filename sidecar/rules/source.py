"""Places in a text file, and messages that point at them as a compiler's do."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sidecar.errors import ConfigError
from sidecar.terminal import printable

_SHOWN_AROUND_CARET = 100
_LONGEST_QUOTE = 60
_MOST_ERRORS = 20
_MOST_MASKED = 100

KEY_DIGEST = re.compile(r"sha256:[0-9a-f]{64}", re.IGNORECASE)
_BEFORE_A_KEY = re.compile(r"""(?<![\w."'-])key\b(?!\s*:)|["'](?:authorization|x-api-key)["']""", re.IGNORECASE)
_ENDS_WITH_KEY = re.compile(r"\bkey\s*\Z", re.IGNORECASE)
_MAY_BE_A_KEY = re.compile(r"""[^\s"'“”‘’,{}]{4,}""")
_NOT_KEYS = ("header", "user", "caller", "sha256:...")


def with_line_feeds(text: str) -> str:
    """Every line ending as LF. CR CR LF is one ending, which a file gets from being converted twice."""
    return re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n")


def quoted(text: str) -> str:
    """A word from a file, for use inside a message."""
    if len(text) > _LONGEST_QUOTE:
        return f"`{text[:_LONGEST_QUOTE]}...`"
    return f"`{text}`"


def one_of(words: Iterable[str]) -> str:
    *others, last = words
    if not others:
        return last
    return f"{', '.join(others)} or {last}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known word, or nothing if none is near."""
    word = word[:_LONGEST_QUOTE].lower()
    known = list(known)
    same_letters = [each for each in known if sorted(each) == sorted(word)]  # difflib rates `no` far from `on`
    nearest = same_letters or difflib.get_close_matches(word, known, n=1)
    if not nearest:
        return ""
    return f"; did you mean `{nearest[0]}`?"


@dataclass(frozen=True, eq=False)
class Source:
    """A file's name and its text, in which every line ends with LF."""

    name: str
    text: str

    def place(self, offset: int) -> "Place":
        line_start = self.text.rfind("\n", 0, offset) + 1
        return Place(self, self.text.count("\n", 0, offset) + 1, offset - line_start + 1)


@dataclass(frozen=True, slots=True)
class Place:
    source: Source
    line: int
    column: int

    @property
    def origin(self) -> str:
        return f"{printable(self.source.name)}:{self.line}"

    def report(self, message: str, kind: str = "error") -> str:
        """`file:line:column: kind: message`, then the line, then a caret under the column."""
        lines = ["", *self.source.text.split("\n", self.line)]
        line = lines[self.line].replace("\t", " ")
        for secret in _plain_keys(lines[self.line - 1], line):  # a report goes to the log
            line, message = _masked(line, secret), _masked(message, secret)
        before, after = line[: self.column - 1], line[self.column - 1 :]
        if len(before) > _SHOWN_AROUND_CARET:
            before = "..." + before[-_SHOWN_AROUND_CARET:]
        if len(after) > _SHOWN_AROUND_CARET:
            after = after[:_SHOWN_AROUND_CARET] + "..."
        before, after = printable(before), printable(after)
        return f"{self.origin}:{self.column}: {kind}: {printable(message)}\n{before}{after}\n{' ' * _width(before)}^"

    def error(self, message: str) -> ConfigError:
        return ConfigError(self.report(message))


def _plain_keys(line_above: str, line: str) -> list[str]:
    """What may be a key that was written where its hash belongs, in a line that need not be well formed."""
    if not _ENDS_WITH_KEY.search(line_above.partition("#")[0]):
        keyword = _BEFORE_A_KEY.search(line)
        if keyword is None or "#" in line[: keyword.start()]:
            return []
        line = line[keyword.end() :]
    words = _MAY_BE_A_KEY.findall(line)[:_MOST_MASKED]
    return [word for word in words if word.lower() not in _NOT_KEYS and not KEY_DIGEST.fullmatch(word)]


def _masked(text: str, secret: str) -> str:
    """Also masks the start of it, which is all that a message quotes of a long word or string."""
    for shown in (secret, secret[:_LONGEST_QUOTE], secret[: _LONGEST_QUOTE - 1]):
        text = re.sub(rf"(?<!\w){re.escape(shown)}(?!\w)", "*" * len(shown), text)
    return text


def _width(text: str) -> int:
    """How many cells of a terminal the text takes."""
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def places_in(reports: str, files: Iterable[str]) -> list[str]:
    """The `file:line:column` with which each report begins, as far as it has one. No other text comes through."""
    names = "|".join(re.escape(printable(name)) for name in files)
    return list(dict.fromkeys(re.findall(rf"^(?:{names})(?::\d+){{0,2}}(?=: )", reports, re.MULTILINE)))


def joined_error(reports: Sequence[str]) -> ConfigError:
    shown = list(reports[:_MOST_ERRORS])
    if len(reports) > _MOST_ERRORS:
        shown.append("... and more errors, which are not shown")
    return ConfigError("\n".join(shown))


class Errors:
    """Gathers errors, so that one run reports all of a file's mistakes."""

    def __init__(self) -> None:
        self._reports: list[str] = []

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if len(self._reports) > _MOST_ERRORS:
                raise joined_error(self._reports) from None
            self._reports.append(str(error))

    def raise_any(self) -> None:
        if self._reports:
            raise joined_error(self._reports)
