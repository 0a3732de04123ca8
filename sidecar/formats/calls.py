"""Reads a run of tool calls, in any of a format's layouts."""

import re
from collections.abc import Iterable
from functools import lru_cache

from sidecar.formats.call_writer import CallWriter
from sidecar.formats.codecs.json_text import read_arguments, read_value
from sidecar.formats.codecs.literals import LiteralReader
from sidecar.formats.codecs.pairs import ElementReader, PairReader
from sidecar.formats.model import CallForm, CallFormat, Codec, Layout
from sidecar.formats.tape import Mismatch, Reading, Tape, Write
from sidecar.formats.template import Template
from sidecar.formats.toolbox import Toolbox

_MAX_FIELD = 256
_MAX_ASIDE = 64  # of stray text between the calls of a section
_NAME = re.compile(r"\w[\w.:/@-]*")
_DIGITS = re.compile(r"[0-9]*")
_JSON_STARTS = ("{", '"', "null")
_ARGUMENT_KEYS = ("arguments", "parameters")  # models write one for the other, whatever their format
_BOOKKEEPING_KEYS = ("id", "type")


@lru_cache(maxsize=64)
def _name_characters(but: str) -> re.Pattern[str]:
    return re.compile(rf"[\w{re.escape(''.join(sign for sign in '.:/@-' if sign not in but))}]*")


class CallReader:
    """One attempt to read a run of calls at the tape's position.

    With an `aside` to take stray text, the run is for real: each complete call is sent and committed, so after a
    Mismatch the tape holds only what failed. Without one it is a rehearsal, which commits nothing.
    """

    def __init__(self, tape: Tape, calls: CallFormat, tools: Toolbox, out: CallWriter, aside: Write | None) -> None:
        self.certain = False  # the model meant a call: it wrote a marker, or named an offered tool
        self._tape = tape
        self._calls = calls
        self._tools = tools
        self._out = out
        self._aside = aside
        self._past_head = False

    def read(self, layouts: Iterable[Layout]) -> Reading[bool]:
        """False, with nothing read, if no run starts here. Mismatch if one starts and goes wrong."""
        start = self._tape.position
        for layout in layouts:
            try:
                yield from self._run(layout)
            except Mismatch:
                if self._past_head:
                    raise
                self._tape.check_limit()
                self._tape.seek(start)
            else:
                return True
        if self.certain:
            raise Mismatch
        return False

    def _run(self, layout: Layout) -> Reading[None]:
        tape = self._tape
        opener = yield from tape.sees_any(layout.openers)
        if layout.openers and opener is None:
            raise Mismatch
        self.certain = self.certain or not layout.unmarked
        if opener == layout.opening.opener:
            if not (yield from self._accept(layout.opening)):
                raise Mismatch
            if not layout.unmarked and (yield from self._closed(layout)):
                return
        if not (yield from self._next_call(layout)):
            raise Mismatch
        if layout.opening.steps or layout.unmarked:
            yield from self._later_calls(layout)

    def _later_calls(self, layout: Layout) -> Reading[None]:
        tape = self._tape
        while not (yield from self._closed(layout)):
            end = tape.position
            yield from self._accept(layout.separator)
            if (yield from self._next_call(layout)):
                continue
            tape.seek(end)
            if _is_one_expression(layout):
                raise Mismatch
            if tape.cut and tape.starved:
                cut_inside_closing = "".join(layout.closing.tokens).startswith("".join(tape.unread().split()))
                if not cut_inside_closing:
                    raise Mismatch
                tape.skip_rest()
            elif (stray := (yield from self._stray_text(layout.closing.opener))) is not None:
                if any(opener in stray for opener in layout.call_openers):
                    raise Mismatch
                yield from self._accept(layout.closing)
                self._deliver(stray)
            return

    def _next_call(self, layout: Layout) -> Reading[bool]:
        tape, start = self._tape, self._tape.position
        yield from tape.skip_space()
        form, stray = (yield from self._head_of(layout)), None
        if form is None and layout.opening.steps and layout.call_openers:
            tape.seek(start)
            if stray := (yield from self._stray_text(layout.call_openers[0])):
                form = yield from self._head_of(layout)
        if form is None:
            return False
        self._past_head = True
        yield from self._arguments(layout, form)
        yield from self._tail(layout, form)
        self._out.name = self._out.name or self._tools.name_for(self._out.arguments or "{}")
        if self._out.name is None:
            raise Mismatch
        tape.check_limit()
        self._out.complete()
        if not _is_one_expression(layout):
            self._deliver(stray)
        return True

    def _closed(self, layout: Layout) -> Reading[bool]:
        closed = yield from self._accept(layout.closing)
        if closed:
            self._deliver()
        return closed

    def _deliver(self, stray: str | None = None) -> None:
        if self._aside is not None:
            self._aside(stray or "")
            self._out.send()
            self._tape.commit()
        self._tape.starved = False

    def _stray_text(self, token: str) -> Reading[str | None]:
        """A few words that stand between here and a marker of the section."""
        start, starved = self._tape.position, self._tape.starved
        try:
            if len(token) > 1:  # a lone bracket could as well belong to the words
                return (yield from self._tape.until(token, _MAX_ASIDE))
        except Mismatch:
            self._tape.seek(start)
            self._tape.starved = starved  # text that merely ran out is not a call that was cut off
        return None

    def _head_of(self, layout: Layout) -> Reading[CallForm | None]:
        """Read the head of the first form that fits."""
        start, certain = self._tape.position, self.certain
        for form in layout.forms:
            try:
                self._out.name = yield from self._head(layout, form)
            except Mismatch:
                self._tape.seek(start)
                if not (self._tape.cut and self._tape.starved):
                    self.certain = certain  # a tool's name with no call around it is only a word
            else:
                return form
        return None

    def _head(self, layout: Layout, form: CallForm) -> Reading[str | None]:
        tape, name = self._tape, None
        starts = self._argument_starts(form)
        for step, token in form.head.followed:
            following = (token,) if token else starts
            if isinstance(step, str):
                yield from tape.expect(step)
            elif step.name == "name":
                name = self._named(layout, (yield from self._name(following)))
            elif step.name == "index":
                yield from tape.run(_DIGITS, _MAX_FIELD)
            else:
                written = (yield from tape.until(token, _MAX_FIELD)).strip()
                if any(marker in written for marker in (*layout.call_openers, *form.tail.tokens)):
                    raise Mismatch  # the token that ended it belongs to a later call
                if step.name == "id" and any(mark in written for other in layout.forms for mark in other.head.tokens):
                    raise Mismatch  # it has run over the start of arguments that another form refused
                if step.name == "id" and name is None and self._calls.id_template:
                    name = self._tools.name_in(written, self._calls.id_template)
        if starts:
            yield from tape.skip_space()
            if not (yield from tape.sees_any(starts)) and not (yield from self._ends_bare(layout, form)):
                raise Mismatch
        return name

    def _argument_starts(self, form: CallForm) -> tuple[str, ...]:
        """What may follow the head; empty if anything may."""
        match form.codec:
            case Codec.JSON:
                return (*_JSON_STARTS, *form.tail.tokens[:1])
            case Codec.OBJECT | Codec.LITERAL:
                return ("{",)
            case Codec.PAIRS | Codec.ELEMENTS if self._calls.pair:
                return (self._calls.pair.head.opener, form.tail.opener)
        return ()

    def _ends_bare(self, layout: Layout, form: CallForm) -> Reading[bool]:
        """Whether a call that has no closer ends right after the marker where JSON arguments would begin."""
        if form.codec is not Codec.JSON or form.tail.steps or not isinstance(form.head.steps[-1], str):
            return False
        if not (yield from self._tape.peek()):
            return not self._tape.cut
        answer = self._calls.framing.answer
        return bool((yield from self._tape.sees_any((*layout.call_openers, *(answer.enders if answer else ())))))

    def _name(self, following: tuple[str, ...]) -> Reading[str]:
        tape, start = self._tape, self._tape.position
        for name in (yield from self._tools.odd_names_ahead(tape)):
            tape.skip(len(self._calls.escape(name)))
            yield from tape.skip_space()
            if (yield from tape.sees_any(following)):
                return name
            tape.seek(start)
        yield from tape.skip_space()
        spaced = tape.position > start
        name = yield from tape.run(_name_characters("".join(token[0] for token in following)), _MAX_FIELD)
        # Prose about the markers, such as "<call> and </call>", names no tool.
        if name not in self._tools.offered and (spaced or not _NAME.fullmatch(name)):
            raise Mismatch
        return name

    def _named(self, layout: Layout, name: object) -> str:
        if not isinstance(name, str) or not name or (layout.unmarked and name not in self._tools.offered):
            raise Mismatch
        self.certain = True
        return name

    def _arguments(self, layout: Layout, form: CallForm) -> Reading[None]:
        tape, write = self._tape, self._out.write
        match form.codec:
            case Codec.JSON:
                if not (yield from tape.sees(form.tail.opener)) and (yield from tape.sees_any(_JSON_STARTS)):
                    yield from read_arguments(tape, write)
            case Codec.OBJECT:
                yield from self._object(layout)
            case Codec.PYTHON:
                yield from LiteralReader(tape, write).keywords(form.tail.opener)
            case Codec.LITERAL:
                yield from LiteralReader(tape, write, self._calls.quote).value()
            case Codec.PAIRS | Codec.ELEMENTS:
                reader = PairReader if form.codec is Codec.PAIRS else ElementReader
                yield from reader(tape, write, self._calls, layout, form).read(self._tools.schema(self._out.name))

    def _object(self, layout: Layout) -> Reading[None]:
        """A JSON object with the tool's name and its arguments, in either order."""
        tape, out = self._tape, self._out
        has_arguments = has_others = False
        yield from tape.expect("{")
        while True:
            yield from tape.skip_space()
            if not (yield from tape.sees('"')):
                raise Mismatch
            key = yield from read_value(tape)
            yield from tape.expect(":")
            yield from tape.skip_space()
            if key == self._calls.name_key and out.name is None:
                out.name = self._named(layout, (yield from read_value(tape)))
            elif key in (*self._calls.argument_keys, *_ARGUMENT_KEYS) and not has_arguments:
                has_arguments = True
                yield from read_arguments(tape, out.write)
            else:
                has_others = has_others or key not in _BOOKKEEPING_KEYS
                if has_others and layout.unmarked:
                    self.certain = False
                    raise Mismatch
                yield from read_value(tape)
            yield from tape.skip_space()
            if not (yield from tape.accept(",")):
                break
        yield from tape.expect("}")
        if out.name is None or (has_others and not has_arguments):
            raise Mismatch

    def _tail(self, layout: Layout, form: CallForm) -> Reading[None]:
        """The arguments are complete, so the closers may be missing where the reply ends or the next call begins."""
        tape = self._tape
        for token in form.tail.tokens:
            yield from tape.skip_space()
            if (yield from tape.accept(token)):
                continue
            finished = not (yield from tape.peek()) and not tape.cut
            if finished or (yield from tape.sees_any((*layout.call_openers, layout.closing.opener))):
                return
            raise Mismatch

    def _accept(self, template: Template) -> Reading[bool]:
        if not template.tokens:
            return False
        start = self._tape.position
        try:
            for token in template.tokens:
                yield from self._tape.expect(token)
        except Mismatch:
            self._tape.seek(start)
            return False
        return True


def _is_one_expression(layout: Layout) -> bool:
    """A bare list is known to be calls only once it has closed."""
    return layout.unmarked and bool(layout.closing.steps)
