"""Lets a JSON string under a length or a pattern hold a quote, a backslash or a line break.

xgrammar 0.2.9 allows no escape in such a string. But it matches a pattern that has an unprintable character against the
string as it is written, as older releases do with every pattern. So a limit is restated as a pattern of that kind.

Counting characters that may be escapes costs xgrammar from 40 ms to a second for each mask. So a count is either held
with no escapes, or left to the check with them. `exact` chooses the first, for a value that gets no further try.
"""

import re
from collections import deque
from typing import Any

from sidecar.formats.spec.text_grammars.regex_syntax import read_regex
from sidecar.formats.spec.text_grammars.tree import (
    Alternatives,
    Characters,
    Node,
    Repeat,
    Sequence,
    UnsupportedError,
    children,
)
from sidecar.formats.tags.texts import NEVER_BARE_IN_JSON, ascii_exceptions, hex_escapes, short_escapes
from sidecar.jsonio import Json
from sidecar.schema.patterns import whole_match
from sidecar.schema.walk import DEFINITIONS, all_nodes, resolve, with_children

_AS_WRITTEN = "\x7f{0}"
_BACKSLASH = r"\\"
_MOST_COUNTED = 8
_QUANTIFIERS = {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}  # whose masks cost a hundredth
_LENGTHS = ("minLength", "maxLength")
_ANY_CHARACTER = Characters(()).others().without([(0xD800, 0xDFFF)])
_LIMITS = frozenset(("pattern", "patternProperties", *_LENGTHS))


def with_escapes(plain: Json, *, exact: bool, raw_levels: int = 0) -> Json:
    """`raw_levels`: how many levels of the value are not JSON. That is two for arguments between markers."""
    if all(_LIMITS.isdisjoint(node) for node in all_nodes(plain)):
        return plain
    names: dict[tuple[str, int], str] = {}
    unwritten: deque[tuple[str, int]] = deque()

    def written(node: Any, raw: int) -> Any:
        if not isinstance(node, dict):
            return node
        if "$ref" in node:  # one definition may serve both kinds of level
            use = (node["$ref"], raw)
            if use not in names:
                names[use] = f"d{len(names)}"
                unwritten.append(use)
            return {"$ref": DEFINITIONS + names[use]}
        inside = raw if "anyOf" in node else max(raw - 1, 0)
        copy = with_children(node, lambda child: written(child, inside))
        return copy if raw else _escapable(copy, exact)

    root: Json = written({key: value for key, value in plain.items() if key != "$defs"}, raw_levels)
    while unwritten:
        reference, raw = use = unwritten.popleft()
        root.setdefault("$defs", {})[names[use]] = written(resolve(plain, reference), raw)
    return root


def _escapable(node: Json, exact: bool) -> Json:
    if patterned := node.get("patternProperties"):
        node["patternProperties"] = {_pattern(pattern, exact): value for pattern, value in patterned.items()}
    if "pattern" in node:
        return node | {"pattern": _pattern(node["pattern"], exact)}
    least, most = node.get("minLength", 0), node.get("maxLength")
    if (not least and most is None) or most == 0 or (exact and most is not None):
        return node
    # The length is held up to the first escape. A string that has none is left to xgrammar's own quick rule.
    bare = _class(_ANY_CHARACTER.without(NEVER_BARE_IN_JSON))
    if most is not None:
        before = f"{bare}{{0,{most - 1}}}"
    elif exact and least > 1:
        before = f"{bare}{{{least - 1},}}"
    else:
        before = f"{bare}*"
    escaped = rf"{_AS_WRITTEN}{before}\\({'|'.join(_escapes(_ANY_CHARACTER))}){_character(_ANY_CHARACTER)}*"
    return {"anyOf": [node, {"type": "string", "pattern": escaped}]}


def _pattern(pattern: str, exact: bool) -> str:
    try:
        tree = read_regex(whole_match(pattern, r"[\s\S]"), re.ASCII)
        return _AS_WRITTEN + _regex(tree, exact) if _may_need_escape(tree) else pattern
    except (UnsupportedError, RecursionError):
        return pattern


def _may_need_escape(node: Node) -> bool:
    if isinstance(node, Characters):
        return node != node.without(NEVER_BARE_IN_JSON)
    return any(map(_may_need_escape, children(node)))


def _regex(node: Node, exact: bool) -> str:
    """Something that a quantifier may follow."""
    match node:
        case Characters():
            return _character(node)
        case Sequence(items):
            return f"({''.join(_regex(item, exact) for item in items)})"
        case Alternatives(items):
            return f"({'|'.join(_regex(item, exact) for item in items)})"
        case Repeat(item, least, most):
            if max(least, most or 0) > _MOST_COUNTED and _may_need_escape(item):
                if exact:
                    raise UnsupportedError
                least, most = min(least, 1), None
            counts = f"{{{least},{'' if most is None else most}}}"
            return f"({_regex(item, exact)}{_QUANTIFIERS.get(counts, counts)})"
    raise UnsupportedError


def _character(characters: Characters) -> str:
    bare = characters.without(NEVER_BARE_IN_JSON)
    if bare == characters:
        return _class(bare)
    spellings = [_class(bare)] if bare.spans else []
    return f"({'|'.join([*spellings, *(_BACKSLASH + escape for escape in _escapes(characters))])})"


def _escapes(characters: Characters) -> list[str]:
    """What may follow the backslash."""
    letters = Characters.of((ord(letter), ord(letter)) for letter in short_escapes(characters))
    in_hex = ["u" + "".join(f"[{digits}]" for digits in form) for form in hex_escapes(characters)]
    return [_class(letters), *in_hex] if letters.spans else in_hex


def _class(characters: Characters) -> str:
    others = ascii_exceptions(characters)
    spans = "".join(f"{_code(first)}-{_code(last)}" for first, last in (others or characters).spans)
    return f"[^{spans}]" if others else f"[{spans}]"


def _code(code: int) -> str:
    return rf"\u{code:04x}" if code < 0x80 else chr(code)
