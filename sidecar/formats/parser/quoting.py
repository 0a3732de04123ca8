"""Tells a marker that the model writes about from one that it uses: the first stands in code or in quotes."""

import re

from sidecar.formats.parser.cursor import WHITESPACE, Cursor, Reading

CODE_SIGNS = "`~"
_FENCE_LENGTH = 3
_SIGNS_OR_BREAK = re.compile(r"`+|~+|\n")
_END_OF_SPAN = re.compile(r"\n|`+[^`]")
_SPAN_CLOSES = re.compile(r"(?:[^`\n]*[^`\s])?(`+)(?![\w`])")
_QUOTE_CLOSES = re.compile(r"""["'”’](?:[\s,;:)\]]|\.\s)""")
_LONGEST_SPAN = 256
_LONGEST_FENCE = 2048


class CodeTracker:
    """Follows Markdown's code spans and fences through a text that comes in pieces.

    While it `is_idle`, it need not be shown a piece that has none of CODE_SIGNS.
    """

    def __init__(self) -> None:
        self.is_idle = True
        self._span = 0  # backticks that opened it
        self._fence = ""  # signs that opened it
        self._on_opening_line = False
        self._run = ""  # signs that may yet grow
        self._run_begins_line = False
        self._put_off: tuple[str, bool] | None = None  # a long piece, which is often the last

    @property
    def in_code(self) -> bool:
        """Whether the text ends in a span or a fence."""
        return bool(self._fence) if self.is_idle else bool(self.fence or self.span)

    @property
    def span(self) -> int:
        """How many backticks opened the span that the text ends in, or 0."""
        self._catch_up()
        self._end_run()
        return self._span

    @property
    def fence(self) -> str:
        """What opened the fence that the text ends in, or ""."""
        self._catch_up()
        self._end_run()
        return self._fence

    def follow(self, text: str, begins_line: bool) -> None:
        """`begins_line` says that nothing but whitespace stands before this piece on its line."""
        if self._put_off:
            self._catch_up()
        if len(text) > _LONGEST_SPAN:
            self._put_off, self.is_idle = (text, begins_line), False
        elif self._run or _SIGNS_OR_BREAK.search(text):
            self._read(text, begins_line)

    def _catch_up(self) -> None:
        if self._put_off:
            (text, begins_line), self._put_off = self._put_off, None
            lines = text.split("\n")  # a span ends with its line, so a whole line matters only for a fence
            lines[1:-1] = [line for line in lines[1:-1] if "```" in line or "~~~" in line]
            self._read("\n".join(lines), begins_line)

    def _read(self, text: str, begins_line: bool) -> None:
        end = 0
        for found in _SIGNS_OR_BREAK.finditer(text):
            between, signs, end = text[end : found.start()], found[0], found.end()
            if self._run and (between or signs[0] != self._run[0]):
                self._end_run()
            if signs == "\n":
                self._span, self._on_opening_line, begins_line = 0, False, True
                continue
            if not self._run:
                self._run_begins_line = begins_line and not between.strip(WHITESPACE)
            self._run, begins_line = (self._run + signs)[:_LONGEST_SPAN], False
        if self._run and end < len(text):
            self._end_run()
        self.is_idle = not (self._run or self._span or self._on_opening_line)

    def _end_run(self) -> None:
        run, self._run = self._run, ""
        if not run:
            return
        if self._fence:
            if run.startswith(self._fence) and (self._run_begins_line or self._on_opening_line):
                self._fence = ""
        elif self._span:
            if run == "`" * self._span:
                self._span = 0
        elif len(run) >= _FENCE_LENGTH and (run[0] == "`" or self._run_begins_line):
            self._fence, self._on_opening_line = run, True
        elif run[0] == "`":
            self._span = len(run)


def is_quoted(cursor: Cursor, code: CodeTracker, marker: str) -> Reading[bool]:
    """Whether the marker that is next is only quoted. Code that does not close soon after it quotes nothing."""
    start, ran_out = cursor.position, cursor.ran_out
    cursor.skip(len(marker))
    if not code.in_code:
        quoted = yield from _quote_closes(cursor)
    elif code.fence:
        quoted = yield from _fence_closes(cursor, code.fence, marker)
    else:
        quoted = yield from span_closes(cursor, code.span)
    cursor.seek(start)
    cursor.ran_out = ran_out
    return quoted


def span_closes(cursor: Cursor, backticks: int) -> Reading[bool]:
    """Backticks after a space or before a word open a span, so they do not close one."""
    closing = _SPAN_CLOSES.match((yield from cursor.look_until(_END_OF_SPAN, _LONGEST_SPAN)))
    return closing is not None and len(closing[1]) == backticks


def _quote_closes(cursor: Cursor) -> Reading[bool]:
    """No answer begins with a quotation mark that a space or a comma follows."""
    if (yield from cursor.peek()) not in "\"'”’":
        return False
    return _QUOTE_CLOSES.match((yield from cursor.peek(3))) is not None


def _fence_closes(cursor: Cursor, fence: str, marker: str) -> Reading[bool]:
    """If the model left its fence open, the next one is the answer's. No second marker follows then."""
    ahead = yield from cursor.peek(_LONGEST_FENCE)
    fences = list(re.finditer(rf"^[ \t]*{fence}+(.*)", ahead, re.MULTILINE))
    if not fences or fences[0][1].replace(marker, "").strip():
        return False
    return marker in ahead[fences[0].start() :] or (len(ahead) == _LONGEST_FENCE and len(fences) % 2 == 1)
