"""Arguments written as elements: each closer repeats its key, and a value is either text or more elements."""

from sidecar.formats.parser.codecs.json_text import MAX_DEPTH, quoted
from sidecar.formats.parser.codecs.members import MemberReader, ValueText
from sidecar.formats.parser.codecs.values import ValueWriter
from sidecar.formats.parser.cursor import Mismatch, Reading, markers_of
from sidecar.schema.view import Schema


class ElementReader(MemberReader):
    def _member(self, fields: dict[str, str]) -> Reading[None]:
        return self._element(fields["key"], self._schema.member(fields["key"]), 1)

    def _element(self, key: str, schema: Schema, depth: int) -> Reading[None]:
        closer = self._pair.tail.render(key=self._calls.escape(key)).strip()
        containers = schema.types & {"array", "object"} if "string" not in schema.types else frozenset()
        if (yield from self._ahead(self._opens_child)):
            if depth >= MAX_DEPTH // 2:  # two generators a level
                raise Mismatch
            is_list = "array" in containers if len(containers) == 1 else (yield from self._ahead(self._opens_item))
            read_children = self._list if is_list else self._object
            yield from read_children(schema, closer, depth + 1)
        elif containers and (yield from self._ahead(lambda: self._cursor.is_at(closer))):
            self._write("[]" if "array" in containers else "{}")
        else:
            value = ValueWriter(self._write, schema, schema.types, self._pair.padding)
            text = ValueText(value)
            is_closed = yield from self._text(key, closer, text, may_slip=depth == 1)
            text.close()
            value.close()
            if not is_closed:
                return
        yield from self._cursor.expect(closer)

    def _list(self, schema: Schema, closer: str, depth: int) -> Reading[None]:
        self._write("[")
        count = 0
        while not (yield from self._cursor.is_at(closer)):
            key = (yield from self._head())["key"]
            if count:
                self._write(", ")
            yield from self._element(key, schema.item(count), depth)
            count += 1
        self._write("]")

    def _object(self, schema: Schema, closer: str, depth: int) -> Reading[None]:
        """As in XML, an element that comes several times is a list, unless the schema says that it cannot be one."""
        write, members = self._write, dict[str, list[str]]()
        while not (yield from self._cursor.is_at(closer)):
            key = (yield from self._head())["key"]
            pieces: list[str] = []
            self._write = pieces.append
            yield from self._element(key, schema.member(key), depth)
            members.setdefault(key, []).append("".join(pieces))
        self._write = write
        written = []
        for key, values in members.items():
            is_list = len(values) > 1 and schema.member(key).may_be("array")
            written.append(f"{quoted(key)}: [{', '.join(values)}]" if is_list else f"{quoted(key)}: {values[-1]}")
        write("{" + ", ".join(written) + "}")

    def _opens_child(self) -> Reading[bool]:
        return not (yield from self._cursor.is_at(self._pair.tail.opener)) and (
            yield from self._cursor.is_at(self._pair.head.opener)
        )

    def _opens_item(self) -> Reading[bool]:
        return (yield from self._head())["key"] == self._pair.item_key

    def _text(self, key: str, closer: str, value: ValueText, may_slip: bool) -> Reading[bool]:
        """False if it ended with no closer."""
        cursor, start = self._cursor, self._cursor.position
        if self._schema.declared and key not in self._schema.declared:
            may_slip = False  # the slip may be in the opener, and the closer may have the true key
        stops = markers_of(self._pair.head.opener, self._pair.tail.opener)
        while marker := (yield from cursor.copy_until(stops, value.write, lambda: value.passer(stops))):
            if (yield from cursor.sees(closer)):
                return True
            if self._gaps and may_slip and self._may_end_value((yield from self._gaps.ahead())):
                self._end_unclosed(value, cursor.since(start), key, marker)
                return False
            may_slip = False
            cursor.skip(1)
            value.write(marker[0])
        raise Mismatch
