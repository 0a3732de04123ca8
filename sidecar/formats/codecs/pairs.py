"""Arguments written one by one between markers, with no escaping: flat pairs, and elements that nest."""

import re
from collections.abc import Callable

from sidecar.formats.codecs.json_text import MAX_DEPTH, quoted
from sidecar.formats.codecs.values import ValueWriter
from sidecar.formats.mends.kinds import Mend
from sidecar.formats.mends.spellings import misspelt
from sidecar.formats.model import CallForm, CallFormat, Layout
from sidecar.formats.tape import Mismatch, Reading, Tape, Write, markers_of
from sidecar.formats.template import Template
from sidecar.schema.types import JSON_TYPES
from sidecar.schema.view import Schema

_MAX_FIELD = 256
_WORD = re.compile(r"[\w.$@-]*")
_MARKUP = re.compile(r"[<>\"\n]")


class _Reader:
    """`noted` takes the kinds of slip that are mended, and is None if none may be."""

    def __init__(
        self,
        tape: Tape,
        write: Write,
        calls: CallFormat,
        layout: Layout,
        form: CallForm,
        noted: set[str] | None = None,
    ) -> None:
        pair = layout.pair or calls.pair
        assert pair is not None
        self._tape = tape
        self._write = write
        self._calls = calls
        self._pair = pair
        self._layout = layout
        self._tail = form.tail
        self._noted = noted
        self._mends = noted is not None

    def _note(self) -> None:
        assert self._noted is not None
        self._noted.add(Mend.MARKUP)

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

    def _opens(self, is_due: Callable[[str], bool]) -> Reading[bool]:
        return is_due((yield from self._head())["key"])

    def _lacks_closer(self) -> Reading[bool]:
        """Whether what is next can only come after the closer of the arguments."""
        tape = self._tape
        yield from tape.skip_space()
        if not (yield from tape.peek()):
            return not tape.cut
        later = (*self._tail.tokens[1:], self._layout.closing.opener, *self._layout.call_openers)
        return bool((yield from tape.sees_any(later)))

    def _ends_call(self) -> Reading[bool]:
        tape = self._tape
        yield from self._expect(self._tail)
        yield from tape.skip_space()
        if not (yield from tape.peek()):
            return not tape.cut
        return bool((yield from tape.sees_any((*self._layout.openers, self._layout.closing.opener))))

    def _is_over(self) -> Reading[bool]:
        if (yield from self._at(self._tail.opener)):
            return True
        if self._mends and (yield from self._lacks_closer()):
            self._note()
            return True
        return False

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

    A value that quotes whole pairs, or a whole call, ends at the closer that balances them.

    Models also forget closers. A value then ends where another of the tool's arguments opens, or at the end of the
    call; but not once it has shown that it quotes markup.
    """

    def read(self, schema: Schema) -> Reading[None]:
        seen: set[str] = set()
        self._write("{")
        while not (yield from self._is_over()):
            fields = yield from self._any_head(schema)
            key = fields["key"]
            if seen:
                self._write(", ")
            self._write(f"{quoted(key)}: ")
            seen.add(key)
            member = schema.member(key)
            value = ValueWriter(self._write, member, self._types(fields, member), self._pair.padding)
            if not (yield from self._verbatim_value(value.write)):
                yield from self._value(value.write, member, lambda key: key in schema.declared and key not in seen)
            value.close()
        self._write("}")

    def _any_head(self, schema: Schema) -> Reading[dict[str, str]]:
        """A head that is misspelt can pass for a right one whose key runs on over markup."""
        if not self._mends:
            return (yield from self._head())
        tape, start = self._tape, self._tape.position
        try:
            fields = yield from self._head()
            if fields["key"] in schema.declared or not _MARKUP.search(fields["key"]):
                return fields
        except Mismatch:
            pass
        tape.seek(start)
        if mended := (yield from self._misspelt_head(lambda key: key in schema.declared or not schema.declared)):
            self._note()
            return mended
        fields = yield from self._head()
        if self._pair.tail.opener in fields["key"]:
            raise Mismatch
        return fields

    def _misspelt_head(self, is_known: Callable[[str], bool]) -> Reading[dict[str, str]]:
        """Empty, with nothing read, if no misspelling fits."""
        tape, start = self._tape, self._tape.position
        for head in misspelt(self._pair.head):
            try:
                fields = yield from self._words_of(head)
                has_no_value = yield from self._ahead(self._at_pair_or_end)
                if is_known(fields["key"]) and not has_no_value:
                    return fields
            except Mismatch:
                pass
            tape.seek(start)
        return {}

    def _words_of(self, head: Template) -> Reading[dict[str, str]]:
        tape, fields = self._tape, {}
        for step, token in head.followed:
            if isinstance(step, str):
                yield from tape.expect(step)
                continue
            yield from tape.skip_space()
            fields[step.name] = yield from tape.run(_WORD, _MAX_FIELD)
            if not fields[step.name] or not (token or (yield from tape.sees("\n"))):
                raise Mismatch
        if head.source.endswith("\n") and not self._pair.padding[0]:
            yield from tape.accept("\n")  # it stood before the marker that is missing
        return fields

    def _types(self, fields: dict[str, str], member: Schema) -> frozenset[str]:
        if "type" not in fields:
            return member.types
        if fields["type"] == self._pair.string_type:
            return frozenset({"string"})
        return JSON_TYPES

    def _verbatim_value(self, write: Write) -> Reading[bool]:
        """Read a value that stands between markers such as CDATA's, if one is next."""
        tape = self._tape
        if self._pair.verbatim is None:
            return False
        opener, closer = self._pair.verbatim
        if not (yield from tape.accept(opener)):
            return False
        while (yield from tape.copy_until(markers_of(closer), write)):
            if (yield from self._ahead(lambda: self._closes_after(closer))):
                tape.skip(len(closer))
                yield from self._expect(self._pair.tail)
                return True
            tape.skip(1)
            write(closer[0])
        raise Mismatch

    def _closes_after(self, marker: str) -> Reading[bool]:
        self._tape.skip(len(marker))
        yield from self._expect(self._pair.tail)
        return (yield from self._at_pair_or_end()) or (self._mends and (yield from self._lacks_closer()))

    def _value(self, write: Write, schema: Schema, is_due: Callable[[str], bool]) -> Reading[None]:
        tape, opener, closer = self._tape, self._pair.head.opener, self._pair.tail.opener
        stops = markers_of(opener, closer, f"\n{opener}", self._tail.opener, *self._layout.call_openers)
        quoting = False  # the value has shown markup that does not end it
        depth = 0  # of the pairs that it has opened and not closed
        while marker := (yield from tape.copy_until(stops, write)):
            if marker == closer and (yield from self._ahead(self._closes)):
                if depth:
                    write((yield from self._quoted_rest(depth)))
                yield from self._expect(self._pair.tail)
                return
            if self._mends and not quoting and (yield from self._ends_by_slip(marker, write, schema, is_due, depth)):
                return
            quoting = quoting or marker == closer or marker in self._layout.call_openers
            if marker == opener:
                depth += 1
            elif marker == closer and depth:
                depth -= 1
            tape.skip(1)
            write(marker[0])
        raise Mismatch

    def _ends_by_slip(
        self, marker: str, write: Write, schema: Schema, is_due: Callable[[str], bool], depth: int
    ) -> Reading[bool]:
        """At a marker that does not end the value by the rules. If a slip explains it, finish the value."""
        is_closer = marker == self._pair.tail.opener
        if marker == self._tail.opener:
            is_slip = yield from self._ahead(self._ends_call)
        elif is_closer:
            is_slip = not depth and (yield from self._ahead(self._closes_unclosed_call))
        else:
            is_slip = yield from self._ahead(lambda: self._opens(is_due))
        # Between lines, a pair's opener is evidence enough, and the value need not wait for the end of the reply.
        may_be_quoted = is_slip and not marker.startswith("\n") and marker != self._tail.opener
        if may_be_quoted and (rest := (yield from self._quoted_rest(depth))):
            write(rest)
            yield from self._expect(self._pair.tail)
            return True
        if not is_slip and is_closer and not depth:
            is_slip = yield from self._ahead(lambda: self._closes_before_misspelt(is_due))
            if not is_slip and (schema.has_constants or not schema.may_be("string")):
                return (yield from self._repeated_closer())
        if is_slip:
            self._note()
            if is_closer:
                yield from self._expect(self._pair.tail)
        return is_slip

    def _repeated_closer(self) -> Reading[bool]:
        """Read a closer that came twice. Free text could end in the first, so this is for other values."""
        if not (yield from self._ahead(self._closes_twice)):
            return False
        yield from self._expect(self._pair.tail)
        yield from self._expect(self._pair.tail)
        self._note()
        return True

    def _quoted_rest(self, depth: int) -> Reading[str]:
        """At a marker that may end the value or be quoted in it: the text up to a closer that is left over."""
        tape, opener, start = self._tape, self._pair.head.opener, self._tape.position
        if start >= tape.unbalanced_from:
            return ""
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
        return (yield from self._at_pair_or_end())

    def _at_pair_or_end(self) -> Reading[bool]:
        return (yield from self._at(self._pair.head.opener)) or (yield from self._at(self._tail.opener))

    def _closes_twice(self) -> Reading[bool]:
        yield from self._expect(self._pair.tail)
        return (yield from self._closes())

    def _closes_unclosed_call(self) -> Reading[bool]:
        yield from self._expect(self._pair.tail)
        return (yield from self._lacks_closer())

    def _closes_before_misspelt(self, is_due: Callable[[str], bool]) -> Reading[bool]:
        yield from self._expect(self._pair.tail)
        return bool((yield from self._misspelt_head(is_due)))


class ElementReader(_Reader):
    """Each closer repeats its key, and a value is either text or more elements."""

    def read(self, schema: Schema) -> Reading[None]:
        seen: set[str] = set()

        def is_due(key: str) -> bool:
            return key in schema.declared and key not in seen

        self._write("{")
        while not (yield from self._is_over()):
            key = (yield from self._head())["key"]
            if seen:
                self._write(", ")
            self._write(f"{quoted(key)}: ")
            seen.add(key)
            yield from self._element(key, schema.member(key), 1, is_due if self._mends else None)
        self._write("}")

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

    def _element(
        self, key: str, schema: Schema, depth: int, is_due: Callable[[str], bool] | None = None
    ) -> Reading[None]:
        """With `is_due`, which knows the arguments still to come, a text's closer may be missing or repeated."""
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
            is_closed = yield from self._text(closer, value.write, is_due)
            value.close()
            if not is_closed:
                self._note()
                return
        yield from tape.expect(closer)
        if is_due and (yield from self._at(closer)):
            tape.skip(len(closer))
            self._note()

    def _opens_child(self) -> Reading[bool]:
        return not (yield from self._at(self._pair.tail.opener)) and (yield from self._at(self._pair.head.opener))

    def _opens_item(self) -> Reading[bool]:
        return (yield from self._head())["key"] == self._pair.item_key

    def _text(self, closer: str, write: Write, is_due: Callable[[str], bool] | None) -> Reading[bool]:
        """False if it ended with no closer."""
        tape = self._tape
        stops = markers_of(self._pair.head.opener, self._pair.tail.opener)
        has_markup = False
        while marker := (yield from tape.copy_until(stops, write)):
            if (yield from tape.sees(closer)):
                return True
            if is_due and not has_markup and (yield from self._ahead(lambda: self._follows_text(is_due))):
                return False
            has_markup = True
            tape.skip(1)
            write(marker[0])
        raise Mismatch

    def _follows_text(self, is_due: Callable[[str], bool]) -> Reading[bool]:
        if (yield from self._tape.sees(self._tail.opener)):
            return (yield from self._ends_call())
        return (yield from self._opens(is_due))
