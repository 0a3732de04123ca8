"""Reads a call that is one JSON object, with the tool's name and its arguments in either order."""

from sidecar.formats.call_writer import CallWriter
from sidecar.formats.codecs.json_text import read_arguments, read_value
from sidecar.formats.heads import HeadReader
from sidecar.formats.mends.arguments import WRAPPER_KEYS
from sidecar.formats.mends.kinds import Mend
from sidecar.formats.model import CallForm, CallFormat, Layout
from sidecar.formats.tape import Mismatch, Reading, Tape

_ARGUMENT_KEYS = ("arguments", "parameters")  # models write one for the other, whatever their format
_BOOKKEEPING_KEYS = ("id", "type")
_MAX_KEY = 256


class ObjectReader:
    """One object. Where no marker came before it, any key that a call would not have shows it to be an answer."""

    def __init__(
        self, tape: Tape, calls: CallFormat, layout: Layout, form: CallForm, heads: HeadReader, out: CallWriter
    ) -> None:
        self._tape = tape
        self._calls = calls
        self._layout = layout
        self._closer = form.tail.opener
        self._heads = heads
        self._out = out
        self._has_name = self._has_arguments = self._has_other_keys = False

    def read(self) -> Reading[None]:
        yield from self._object(may_nest=self._out.mends)
        if self._out.name is None:
            raise Mismatch
        # With no marker, a mended call needs more evidence than a name.
        is_guess = self._layout.unmarked and (self._layout.is_slip or Mend.NAME in self._out.noted)
        if not self._has_arguments and (self._has_other_keys or is_guess):
            raise Mismatch

    def _object(self, may_nest: bool) -> Reading[None]:
        tape = self._tape
        yield from tape.expect("{")
        is_doubled = yield from self._slipped_in("{")
        while True:
            key = yield from self._key()
            yield from self._member(key, may_nest)
            yield from tape.skip_space()
            if not (yield from tape.accept(",")):
                break
            if self._out.mends and (yield from self._at("}")):
                self._out.noted.add(Mend.SYNTAX)
                break
        if self._out.mends and self._has_arguments and self._closer != "}" and (yield from self._at(self._closer)):
            self._out.noted.add(Mend.SYNTAX)
            return
        yield from tape.expect("}")
        if is_doubled:
            yield from self._slipped_in("}")

    def _key(self) -> Reading[str]:
        key = yield from self._string()
        yield from self._tape.expect(":")
        yield from self._tape.skip_space()  # which waits for the value's first character
        return key

    def _string(self) -> Reading[str]:
        if (yield from self._at('"')):
            text: str = yield from read_value(self._tape)
            return text
        if not (yield from self._slipped_in("'")):
            raise Mismatch
        text = yield from self._tape.until("'", _MAX_KEY)
        self._tape.skip(1)
        return text

    def _member(self, key: str, may_nest: bool) -> Reading[None]:
        tape, out, layout = self._tape, self._out, self._layout
        if key == self._calls.name_key and not self._has_name:
            self._has_name = True
            name = self._heads.named((yield from self._string()), layout.unmarked or layout.is_slip)
            if not out.streaming:
                out.take_name(name)
        elif self._holds_arguments(key) and not self._has_arguments:
            self._has_arguments = True
            if key not in (*self._calls.argument_keys, *_ARGUMENT_KEYS):
                out.noted.add(Mend.WRAPPER)
            yield from read_arguments(tape, out.write, out.noted if out.mends else None)
        elif key == "function" and may_nest and not self._has_name and (yield from tape.sees("{")):
            out.noted.add(Mend.WRAPPER)  # as OpenAI's API has a call
            yield from self._object(may_nest=False)
        else:
            if key not in (*_BOOKKEEPING_KEYS, self._calls.id_key):
                self._has_other_keys = True
            if self._has_other_keys and layout.unmarked:
                self._heads.certain = False
                raise Mismatch
            yield from read_value(tape)

    def _holds_arguments(self, key: str) -> bool:
        if key in self._calls.argument_keys or key in _ARGUMENT_KEYS:
            return True
        return self._out.mends and key in WRAPPER_KEYS and not self._layout.unmarked and self._tape.unread(1) == "{"

    def _at(self, token: str) -> Reading[bool]:
        yield from self._tape.skip_space()
        return (yield from self._tape.sees(token))

    def _slipped_in(self, character: str) -> Reading[bool]:
        """Read a character that JSON does not have here, if it is next and slips are mended."""
        if not self._out.mends or not (yield from self._at(character)):
            return False
        self._tape.skip(1)
        self._out.noted.add(Mend.SYNTAX)
        return True
