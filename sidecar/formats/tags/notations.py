"""How each codec spells values, as EBNF. Which values a schema allows is decided in `values.py`."""

import json
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, NamedTuple

from sidecar.formats.parser.codecs.json_text import quoted
from sidecar.formats.spec.model import CallFormat, PairForm
from sidecar.formats.spec.template import SPACE, Template
from sidecar.formats.tags.ebnf import EMPTY, Rules, any_character_but, any_literal, either, literal

_NOT_IN_A_BARE_KEY = ":=,(){}[]<\n"  # as the parser reads one
# What can follow a Python string. With it xgrammar settles ahead of time most tokens that reach past the quote.
_AFTER_STRING = r"(=[ \n\r\t]* [,:}\])])"
_JSON_CHARACTERS = (r'[^"\\\x00-\x1f]', r'"\\" ["\\/bfnrt]', r'"\\u"' + " [0-9a-fA-F]" * 4)


class Value(NamedTuple):
    type: str
    grammar: str


class OtherKey(NamedTuple):
    """Any key but these."""

    names: tuple[str, ...] = ()


Key = str | OtherKey


class Member(NamedTuple):
    """The grammar of an object's member where it is the last one, and with its separator where more follow."""

    last: str
    then_more: str


class Notation(ABC):
    """What most notations share with JSON. Each says where it differs."""

    space = "ws"
    separator = 'ws "," ws'
    colon = 'ws ":" ws'
    excludes_keys = True
    """Whether it can keep an OtherKey from being one of its names."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    @abstractmethod
    def string(self) -> str:
        """The name of the rule for any string."""

    def constant(self, value: Any) -> str:
        """A string, a number, a boolean or null."""
        spelled = any_literal(self._spellings(value))
        return f"{spelled} zeros" if type(value) is int else spelled

    def member(self, key: Key, values: list[Value]) -> str:
        """One member of an object."""
        return f"{self._key(key)} {self._rules.add(self.colon)} {either(value.grammar for value in values)}"

    def placed_member(self, key: Key, values: list[Value]) -> Member:
        """The same, for each of the places where it can stand."""
        member = self._rules.add(self.member(key, values))
        if not self.separator:
            return Member(member, member)
        return Member(member, f"{member} {self._rules.add(self.separator)}")

    def item(self, values: list[Value]) -> str:
        return either(value.grammar for value in values)

    def enclose(self, type_name: str, entries: str | None, may_be_empty: bool) -> str:
        """An object or an array around its entries, which are None if it never has any."""
        opener, closer = map(literal, "{}" if type_name == "object" else "[]")
        if entries is None:
            return f"{opener} {self.space} {closer}"
        return f"{opener} {self.space} ({entries} {self.space}){'?' if may_be_empty else ''} {closer}"

    def _key(self, key: Key) -> str:
        return self.string() if isinstance(key, OtherKey) else self.constant(key)

    def _spellings(self, value: Any) -> list[str]:
        spellings = [json.dumps(value)]
        if isinstance(value, str) and not value.isascii():
            spellings.append(quoted(value))
        elif type(value) is float and value.is_integer():
            spellings.append(str(int(value)))
        return spellings


class JsonText(Notation):
    """JSON, cut into rules so that a mask costs little.

    xgrammar settles a token at compile time if it ends within its rule, or fails the rule's lookahead. Any other is
    tried against the whole grammar for every mask. So a string's rule takes in the punctuation after it, as tokens do,
    and each lookahead is as narrow as its place allows.

    A rule with a lookahead is only ever the last item of another. Otherwise, if it were used just once, xgrammar would
    take the lookahead for exactly what follows, and let tokens through that the grammar then refuses.
    """

    space = "json_ws"
    separator = 'json_ws "," json_ws'
    colon = 'json_ws ":" json_ws'

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules)
        rules.define("json_token", r'["{}\[\],:0-9\-] | "true" | "false" | "null"')
        rules.spaces(self.space, followers="json_token")

    def string(self) -> str:
        return self._string("json_rest", then="", lookahead=r"[ \n\t]* [,}\]]")

    def placed_member(self, key: Key, values: list[Value]) -> Member:
        head = self._rules.add(f"{self._key(key)} {self._rules.add(self.colon)}")
        any_string = self.string()
        followed = []
        if any(value.grammar == any_string for value in values):
            followed.append(self._string("json_then_more", then=self.separator, lookahead=r'"\""'))
        if others := [value.grammar for value in values if value.grammar != any_string]:
            followed.append(self._rules.add(f"{self._rules.named(others)} {self._rules.add(self.separator)}"))
        last = self._rules.named(value.grammar for value in values)
        return Member(f"{head} {last}", f"{head} {self._rules.named(followed)}")

    def _key(self, key: Key) -> str:
        if isinstance(key, str):
            return self.constant(key)
        any_key = self._string("json_key", then="", lookahead=r'[ \n\t]* ":"')
        if not key.names:
            return any_key

        def departure(letters: str) -> str:
            plain = _JSON_CHARACTERS[0].replace("[^", any_character_but(letters).removesuffix("]"))
            return " | ".join(f"{character} json_key" for character in (plain, *_JSON_CHARACTERS[1:]))

        quote = literal('"')
        return self._rules.add(f"{quote} {quote} | {quote} {self._rules.other_than(key.names, departure, quote)}")

    def _string(self, name: str, then: str, lookahead: str) -> str:
        goes_on = " | ".join(f"{character} {name}" for character in _JSON_CHARACTERS)
        self._rules.define(name, rf'"\"" {then} | {goes_on} (={lookahead})')
        return self._rules.add(rf'"\"" {name}')


class Python(Notation):
    """Python's literals. Models also write JSON's `true`, `false` and `null` among them."""

    excludes_keys = False

    def __init__(self, rules: Rules, json_constants: bool, multiline_strings: bool = False) -> None:
        super().__init__(rules)
        self._never_in_string = "\\" if multiline_strings else "\\\n"
        self._json_constants = json_constants

    def string(self) -> str:
        alternatives = []
        for name, quote in (("double_rest", '"'), ("single_rest", "'")):
            plain = any_character_but(quote + self._never_in_string)
            self._rules.define(name, rf'{literal(quote)} | {plain} {name} | "\\" [^\n] {name} {_AFTER_STRING}')
            alternatives.append(f"{literal(quote)} {name}")
        return self._rules.add(either(alternatives))

    def _spellings(self, value: Any) -> list[str]:
        is_word = value is None or isinstance(value, bool)
        if is_word and not self._json_constants:
            return [repr(value)]
        return [repr(value), *super()._spellings(value)]


class Keywords(Python):
    """The arguments of a Python call, whose values are in the notation `Python`.

    SGLang 1.0.1 drops a call with whitespace before its first keyword.
    """

    excludes_keys = True

    def member(self, key: Key, values: list[Value]) -> str:
        name = _bare_key(self._rules, key) if isinstance(key, OtherKey) else literal(key)
        return f'{name} "=" {either(value.grammar for value in values)}'

    def enclose(self, type_name: str, entries: str | None, may_be_empty: bool) -> str:
        if entries is None:
            return EMPTY
        return f"({entries} ws){'?' if may_be_empty else ''}"


class BareKeys(Notation):
    """Objects with bare keys, and strings between markers with no escapes."""

    separator = '"," ws'  # SGLang 1.0.1 reads a comma after whitespace as part of the next key
    colon = '":" ws'

    def __init__(self, rules: Rules, quote: str) -> None:
        super().__init__(rules)
        self._quote = quote

    def string(self) -> str:
        quote = literal(self._quote)
        return self._rules.add(f"{quote} {self._rules.text_without([self._quote])} {quote}")

    def _key(self, key: Key) -> str:
        if isinstance(key, OtherKey):
            return either((_bare_key(self._rules, key), self.string()))
        is_bare = bool(key) and set(key).isdisjoint(_NOT_IN_A_BARE_KEY)
        return literal(key) if is_bare else self.constant(key)

    def _spellings(self, value: Any) -> list[str]:
        if isinstance(value, str):
            return [self._quote + value + self._quote]
        return super()._spellings(value)


class Pairs(Notation):
    """Arguments one by one between markers. A string is raw text there, and any other value is JSON."""

    separator = ""

    def __init__(self, rules: Rules, calls: CallFormat, pair: PairForm) -> None:
        super().__init__(rules)
        self._calls = calls
        self._pair = pair
        self.padded_strings: set[str] = set()
        """Rules for texts that need their padding, or the parser would take a line break of their own for it."""
        tails = (form.tail for layout in calls.layouts for form in layout.forms if form.in_tag)
        followers = [template.opener[:1] for template in (pair.head, pair.tail, *tails)]
        if all(followers):
            self.space = rules.spaces("pair_ws", followers=rules.add(any_literal(followers)))

    def string(self) -> str:
        return self._rules.text_without([self._pair.tail.opener])

    def member(self, key: Key, values: list[Value]) -> str:
        by_label: dict[str, list[Value]] = {}
        for value in values:
            by_label.setdefault(self._label(value.type), []).append(value)
        alternatives = []
        for label, labelled in by_label.items():
            alternatives.append(f"{self._markup(self._pair.head, key, label)} {self._between_markers(labelled)}")
        return f"{self.space} {either(alternatives)} {self._markup(self._pair.tail, key, EMPTY)}"

    def enclose(self, type_name: str, entries: str | None, may_be_empty: bool) -> str:
        if entries is None:
            return self.space
        return f"({entries}){'?' if may_be_empty else ''} {self.space}"

    def _between_markers(self, values: list[Value]) -> str:
        if any(value.grammar == self.string() for value in values):
            return self.string()  # which holds every other spelling too
        # Engines' parsers would keep any other whitespace as part of the value.
        optional = "" if any(value.grammar in self.padded_strings for value in values) else "?"
        before, after = (literal(padding) + optional if padding else "" for padding in self._pair.padding)
        return f"{before} {either(value.grammar for value in values)} {after}"

    def _label(self, type_name: str) -> str:
        """The `{type}` of a value."""
        if "type" not in self._pair.head.fields:
            return EMPTY
        if type_name == "string":
            return literal(self._pair.string_type)
        if self._pair.json_type:
            return literal(self._pair.json_type)
        if type_name in ("integer", "number"):
            return any_literal(("number", "integer"))
        return literal(type_name)

    def _markup(self, template: Template, key: Key, label: str) -> str:
        """A template with any whitespace for a line break. What it has at its ends is the value's padding."""
        pieces = []
        for part, following in pairwise((*template.stripped.parts, "")):
            if isinstance(part, str):
                pieces.append(" ws ".join(map(literal, part.split("\n"))))
            elif part == SPACE:
                pieces.append("ws")
            elif part.name == "type":
                pieces.append(label)
            elif isinstance(key, OtherKey):
                ends_key = following.strip()[:1] if isinstance(following, str) else ""
                pieces.append(_plain_key(self._rules, key, never=ends_key + "<\n"))
            else:
                pieces.append(literal(self._calls.escape(key)))
        return " ".join(pieces)

    def _spellings(self, value: Any) -> list[str]:
        if isinstance(value, str):
            return [value]
        if self._calls.tag.python_booleans and (value is None or isinstance(value, bool)):
            return [json.dumps(value), repr(value)]
        return super()._spellings(value)


class Elements(Pairs):
    """Pairs that nest. A closer repeats its key, which no grammar can ask of a key that it does not know."""

    def string(self) -> str:
        return self._rules.text_without([self._pair.head.opener, self._pair.tail.opener])

    def item(self, values: list[Value]) -> str:
        return self.member(self._pair.item_key, values)

    def _between_markers(self, values: list[Value]) -> str:
        alternatives = [value.grammar for value in values if value.type in ("array", "object")]
        if scalars := [value for value in values if value.type not in ("array", "object")]:
            alternatives.append(super()._between_markers(scalars))
        return either(alternatives)


def _bare_key(rules: Rules, key: OtherKey) -> str:
    return _plain_key(rules, key, never=_NOT_IN_A_BARE_KEY, not_first="\"' \t\r")


def _plain_key(rules: Rules, key: OtherKey, never: str, not_first: str = "") -> str:
    def departure(letters: str) -> str:
        return f"{any_character_but(letters + never + not_first)} {any_character_but(never)}*"

    return rules.other_than(key.names, departure, end=EMPTY)
