"""Arguments written as flat pairs of a key and a value."""

from sidecar.formats.parser.codecs.members import MemberReader, ValueText
from sidecar.formats.parser.codecs.values import ValueWriter
from sidecar.formats.parser.cursor import Mismatch, Reading, Write, markers_of
from sidecar.formats.parser.events import Mend
from sidecar.formats.parser.gaps import Gaps
from sidecar.schema.types import JSON_TYPES
from sidecar.schema.view import Schema


class PairReader(MemberReader):
    """A value may hold any marker, so a closer counts only where the next pair or the end of the call follows it.

    A value that quotes whole pairs, or a whole call, ends at the closer that balances them.

    After a slip, a value ends at a marker whose gap leads to another of the tool's arguments or out of the call; but
    not if a closer is left over for it further on, nor once it has shown that it quotes markup.
    """

    _may_have_lost_key = False

    def read(self) -> Reading[None]:
        yield from super().read()
        if self._may_have_lost_key and self._schema.declared.keys() - self._seen:
            raise Mismatch

    def _member(self, fields: dict[str, str]) -> Reading[None]:
        member = self._schema.member(fields["key"])
        value = ValueWriter(self._write, member, self._types(fields, member), self._pair.padding)
        if self._gaps:
            yield from self._skip_repeated_head(fields)
        if not (self._pair.verbatim and (yield from self._verbatim_value(value.write, *self._pair.verbatim))):
            text = ValueText(value)
            yield from self._value(text, fields["key"])
            text.close()
        value.close()

    def _types(self, fields: dict[str, str], member: Schema) -> frozenset[str]:
        if "type" not in fields:
            return member.types
        if fields["type"] == self._pair.string_type:
            return frozenset({"string"})
        return JSON_TYPES

    def _skip_repeated_head(self, fields: dict[str, str]) -> Reading[None]:
        """Read the head or its last marker once more, unless the value quotes it with a closer of its own."""
        cursor, head, start = self._cursor, self._pair.head, self._cursor.position
        yield from cursor.skip_space()
        if (yield from cursor.peek()) == head.opener[0]:
            last = head.tokens[-1].lstrip('"')
            repeats = (head.render(**fields).strip(), last if last.startswith("<") else "")
            if repeated := (yield from cursor.sees_any(repeats)):
                cursor.skip(len(repeated))
                if not (yield from self._quoted_rest(depth=1)):
                    self._noted.add(Mend.MARKUP)
                    return
        cursor.seek(start)

    def _verbatim_value(self, write: Write, opener: str, closer: str) -> Reading[bool]:
        """Read a value that stands between markers such as CDATA's, if one is next."""
        cursor = self._cursor
        if not (yield from cursor.accept(opener)):
            return False
        while (yield from cursor.copy_until(markers_of(closer), write)):
            cursor.skip(len(closer))
            if (yield from self._ahead(self._closes)):
                yield from self._cursor.expect(*self._pair.tail.tokens)
                return True
            if self._gaps and self._may_end_value((yield from self._gaps.ahead())):
                self._noted.add(Mend.MARKUP)
                return True
            write(closer)
        raise Mismatch

    def _value(self, value: ValueText, key: str) -> Reading[None]:
        cursor, opener, closer = self._cursor, self._pair.head.opener, self._pair.tail.opener
        others = self._gaps.markup.markers if self._gaps else ()
        stops = markers_of(opener, closer, self._tail.opener, *self._layout.call_openers, *others)
        start = cursor.position
        quoting = False  # the value has shown markup that does not end it
        depth = 0  # of the pairs that it has opened and not closed
        lone_closer = None  # where the first one stands that closes nothing
        while marker := (yield from cursor.copy_until(stops, value.write, lambda: value.passer(stops))):
            if marker == closer and (yield from self._ahead(self._closes)):
                if depth:
                    value.write((yield from self._quoted_rest(depth)))
                elif self._gaps and lone_closer is not None:
                    self._doubt(cursor.since(lone_closer))
                yield from self._cursor.expect(*self._pair.tail.tokens)
                return
            if self._gaps and not quoting and (yield from self._slip(self._gaps, marker, value, key, start, depth)):
                return
            if marker == closer and not depth and not quoting:
                lone_closer = cursor.position
            quoting = quoting or marker == closer or marker in self._layout.call_openers
            if marker == opener:
                depth += 1
            elif marker == closer and depth:
                depth -= 1
            cursor.skip(1)
            value.write(marker[0])
        raise Mismatch

    def _doubt(self, rest: str) -> None:
        """What follows a lone closer in a value may be another value, whose key went with its marker."""
        rest = rest.removeprefix(self._pair.tail.opener)
        is_own_line = rest.startswith("\n") and "\n" not in rest.strip()
        if rest.strip() and (is_own_line or " " not in rest.strip()):
            self._may_have_lost_key = True

    def _slip(self, gaps: Gaps, marker: str, value: ValueText, key: str, start: int, depth: int) -> Reading[bool]:
        """At a marker that does not end the value by the rules. If its gap does, finish the value."""
        cursor, closer = self._cursor, self._pair.tail.opener
        gap = yield from gaps.ahead()
        if not self._may_end_value(gap) or (marker == closer and depth):
            return False
        at, text = cursor.position, cursor.since(start)
        is_own_closer = marker == closer and f"<{closer[2:-1]}" not in text
        # Between lines a pair's opener is evidence enough, as is a key after the closer. Neither waits for the end.
        is_certain = (marker == self._pair.head.opener and text.endswith("\n")) or (is_own_closer and self._key_in(gap))
        rest = "" if is_certain else (yield from self._quoted_rest(depth))
        if rest == marker != closer and closer.startswith(marker):  # the first of its tokens came twice
            self._noted.add(Mend.MARKUP)
            yield from self._cursor.expect(*self._pair.tail.tokens)
            return True
        if rest and not (is_own_closer and rest.strip() == closer):
            value.write(rest)
            yield from self._cursor.expect(*self._pair.tail.tokens)
            return True
        cursor.seek(at)
        if marker == closer:
            self._noted.add(Mend.MARKUP)
            yield from self._cursor.expect(*self._pair.tail.tokens)
        else:
            self._end_unclosed(value, text, key, marker)
        return True

    def _quoted_rest(self, depth: int) -> Reading[str]:
        """At a marker that may end the value or be quoted in it: the text up to a closer that is left over."""
        cursor, opener, start = self._cursor, self._pair.head.opener, self._cursor.position
        if start >= cursor.unbalanced_from:
            return ""
        while marker := (yield from cursor.copy_until(markers_of(opener, self._pair.tail.opener), len)):
            if marker != opener and not depth and (yield from self._ahead(self._closes)):
                return cursor.since(start)
            if marker == opener:
                depth += 1
            elif depth:
                depth -= 1
            cursor.skip(1)
        if cursor.cut:  # its own closer may have been still to come
            raise Mismatch
        cursor.seek(start)
        cursor.unbalanced_from = start
        return ""

    def _closes(self) -> Reading[bool]:
        yield from self._cursor.expect(*self._pair.tail.tokens)
        yield from self._cursor.skip_space()
        return bool((yield from self._cursor.sees_any((self._pair.head.opener, self._tail.opener))))
