"""Arguments written one by one between markers, with no escaping: flat pairs, and elements that nest."""

from collections.abc import Callable

from sidecar.formats.codecs.json_text import MAX_DEPTH, quoted
from sidecar.formats.codecs.values import ValueWriter
from sidecar.formats.model import CallForm, CallFormat, Layout
from sidecar.formats.tape import Mismatch, Reading, Tape, Write, markers_of
from sidecar.formats.template import Template
from sidecar.schema.types import JSON_TYPES
from sidecar.schema.view import Schema

_MAX_FIELD = 256


class _Reader:
    def __init__(self, tape: Tape, write: Write, calls: CallFormat, layout: Layout, form: CallForm) -> None:
        assert calls.pair is not None
        self._tape = tape
        self._write = write
        self._calls = calls
        self._pair = calls.pair
        self._layout = layout
        self._tail = form.tail

    def _head(self) -> Reading[dict[str, str]]:
        """The fields of the markup before a value."""
        fields = {}
        for step, token in self._pair.head.followed:
            if isinstance(step, str):
                yield from self._tape.expect(step)
            else:
                text = yield from self._tape.until(token, _MAX_FIELD)
                fields[step.name] = self._calls.unescape(text.strip())
        return fields

    def _at(self, token: str) -> Reading[bool]:
        yield from self._tape.skip_space()
        return (yield from self._tape.sees(token))

    def _ahead(self, check: Callable[[], Reading[bool]]) -> Reading[bool]:
        """The result of a check on the text to come, which stays unread."""
        start = self._tape.position
        try:
            found = yield from check()
        except Mismatch:
            found = False
        self._tape.seek(start)
        return found

    def _expect(self, template: Template) -> Reading[None]:
        for token in template.tokens:
            yield from self._tape.expect(token)


class PairReader(_Reader):
    """A value may hold any marker, so a closer counts only where the next pair or the end of the call follows it.

    Models also forget closers. A value then ends at a line that opens another of the tool's arguments, or at the end
    of the call; but not once it has shown that it quotes markup. A value that quotes whole pairs, or a whole call,
    ends at the closer that balances them.
    """

    def read(self, schema: Schema) -> Reading[None]:
        seen: set[str] = set()
        self._write("{")
        while not (yield from self._at(self._tail.opener)):
            fields = yield from self._head()
            key = fields["key"]
            if seen:
                self._write(", ")
            self._write(f"{quoted(key)}: ")
            seen.add(key)
            member = schema.member(key)
            value = ValueWriter(self._write, member, self._types(fields, member), self._pair.padding)
            yield from self._value(value.write, lambda key: key in schema.declared and key not in seen)
            value.close()
        self._write("}")

    def _types(self, fields: dict[str, str], member: Schema) -> frozenset[str]:
        if "type" not in fields:
            return member.types
        if fields["type"] == self._pair.string_type:
            return frozenset({"string"})
        return JSON_TYPES

    def _value(self, write: Write, is_due: Callable[[str], bool]) -> Reading[None]:
        tape, opener, closer = self._tape, self._pair.head.opener, self._pair.tail.opener
        next_line = f"\n{opener}"
        stops = markers_of(opener, closer, next_line, self._tail.opener, *self._layout.call_openers)
        quoting = False  # the value has shown markup that does not end it
        depth = 0  # of the pairs that it has opened and not closed
        while marker := (yield from tape.copy_until(stops, write)):
            if marker == closer and (yield from self._ahead(self._closes)):
                if depth and tape.position < tape.unbalanced_from:
                    write((yield from self._quoted_rest(depth)))
                yield from self._expect(self._pair.tail)
                return
            if marker == next_line and not quoting and (yield from self._ahead(lambda: self._opens(is_due))):
                return
            if marker == self._tail.opener and not quoting and (yield from self._ahead(self._ends_call)):
                return
            quoting = quoting or marker == closer or marker in self._layout.call_openers
            if marker == opener:
                depth += 1
            elif marker == closer and depth:
                depth -= 1
            tape.skip(1)
            write(marker[0])
        raise Mismatch

    def _quoted_rest(self, depth: int) -> Reading[str]:
        """At a closer that could be the value's own or that of a pair it quotes: the text up to the value's own."""
        tape, opener, start = self._tape, self._pair.head.opener, self._tape.position
        while marker := (yield from tape.copy_until(markers_of(opener, self._pair.tail.opener), len)):
            if marker != opener and not depth and (yield from self._ahead(self._closes)):
                return tape.since(start)
            if marker == opener:
                depth += 1
            elif depth:
                depth -= 1
            tape.skip(1)
        if tape.cut:  # its own closer may have been still to come
            raise Mismatch
        tape.seek(start)
        tape.unbalanced_from = start
        return ""

    def _closes(self) -> Reading[bool]:
        yield from self._expect(self._pair.tail)
        return (yield from self._at(self._pair.head.opener)) or (yield from self._at(self._tail.opener))

    def _opens(self, is_due: Callable[[str], bool]) -> Reading[bool]:
        return is_due((yield from self._head())["key"])

    def _ends_call(self) -> Reading[bool]:
        tape = self._tape
        yield from self._expect(self._tail)
        yield from tape.skip_space()
        if not (yield from tape.peek()):
            return not tape.cut
        return bool((yield from tape.sees_any((*self._layout.openers, self._layout.closing.opener))))


class ElementReader(_Reader):
    """Each closer repeats its key, and a value is either text or more elements."""

    def read(self, schema: Schema) -> Reading[None]:
        return self._children(schema, self._tail.opener, as_list=False, depth=1)

    def _children(self, schema: Schema, closer: str, as_list: bool, depth: int) -> Reading[None]:
        if depth > MAX_DEPTH // 2:  # two generators a level
            raise Mismatch
        self._write("[" if as_list else "{")
        count = 0
        while not (yield from self._at(closer)):
            key = (yield from self._head())["key"]
            if count:
                self._write(", ")
            if as_list:
                yield from self._element(key, schema.item(count), depth)
            else:
                self._write(f"{quoted(key)}: ")
                yield from self._element(key, schema.member(key), depth)
            count += 1
        self._write("]" if as_list else "}")

    def _element(self, key: str, schema: Schema, depth: int) -> Reading[None]:
        tape, closer = self._tape, self._pair.tail.render(key=self._calls.escape(key)).strip()
        containers = schema.types & {"array", "object"} if "string" not in schema.types else frozenset()
        if (yield from self._ahead(self._opens_child)):
            if len(containers) == 1:
                as_list = "array" in containers
            else:
                as_list = yield from self._ahead(self._opens_item)
            yield from self._children(schema, closer, as_list, depth + 1)
        elif containers and (yield from self._ahead(lambda: self._at(closer))):
            self._write("[]" if "array" in containers else "{}")
        else:
            value = ValueWriter(self._write, schema, schema.types, self._pair.padding)
            yield from self._text(closer, value.write)
            value.close()
        yield from tape.expect(closer)

    def _opens_child(self) -> Reading[bool]:
        return not (yield from self._at(self._pair.tail.opener)) and (yield from self._at(self._pair.head.opener))

    def _opens_item(self) -> Reading[bool]:
        return (yield from self._head())["key"] == self._pair.item_key

    def _text(self, closer: str, write: Write) -> Reading[None]:
        while marker := (yield from self._tape.copy_until(markers_of(self._pair.tail.opener), write)):
            if (yield from self._tape.sees(closer)):
                return
            self._tape.skip(1)
            write(marker[0])
        raise Mismatch
