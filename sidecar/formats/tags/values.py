"""An EBNF grammar for a tool's arguments that refuses no valid ones, in any notation.

xgrammar's own converter fixes the order of keys, or else forgets which are required. This grammar takes any order, any
string and any spelling of a number. It holds keys, types, constants, the range of an integer and the length of a list.
"""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from sidecar.formats.tags.ebnf import EMPTY, Rules, either, integers
from sidecar.formats.tags.notations import Key, Member, Notation, OtherKey, Value
from sidecar.jsonio import Json
from sidecar.schema.relax import takes_undeclared_keys
from sidecar.schema.types import JSON_TYPES, type_of
from sidecar.schema.walk import all_nodes, resolve

MAX_TRACKED_KEYS = 5
"""The grammar remembers which keys have come, with a rule for each subset. So it can do that for only a few."""

_MAX_EXCLUDED_LETTERS = 64  # each costs xgrammar a pass over the vocabulary
_MAX_COUNTED_ITEMS = 128
_USUAL_KEY = re.compile(r"[\w.-]+", re.ASCII)  # which every notation can write as an undeclared key
_ALWAYS_HELD = frozenset(("$defs", "$ref", "anyOf", "enum", "type", "properties", "required", "items", "prefixItems"))
_ANY_VALUE: Json = {"type": sorted(JSON_TYPES - {"integer"}), "items": {}, "additionalProperties": True}


def forgets_required_keys(schema: Json) -> bool:
    """Whether the grammar for a plain schema, with its keys in any order, lets a required one be left out."""
    return any(len(node.get("required", ())) > MAX_TRACKED_KEYS for node in all_nodes(schema))


def holds_exactly(schema: Json) -> bool:
    """Whether the grammar for a strict plain schema, with its keys in order, holds every keyword of it."""
    return all(_is_held(keyword, node) for node in all_nodes(schema) for keyword in node)


def _is_held(keyword: str, node: Json) -> bool:
    match keyword:
        case "minimum" | "maximum":
            return node["type"] in ("integer", ["integer", "null"], ["null", "integer"])
        case "minItems" | "maxItems":
            return bool(node[keyword] <= _MAX_COUNTED_ITEMS)
        case "additionalProperties":
            return node[keyword] is False
    return keyword in _ALWAYS_HELD


def has_few_keys(schemas: Iterable[Json]) -> bool:
    """Whether one grammar for these plain schemas can afford to tell each undeclared key from the declared ones."""
    letters = 0
    for node in (node for schema in schemas for node in all_nodes(schema) if takes_undeclared_keys(node)):
        letters += sum(map(len, node.get("properties", ())))
        if letters > _MAX_EXCLUDED_LETTERS:
            return False
    return True


class ArgumentsGrammar:
    """Writes the grammar of a plain schema (see `sidecar.schema.relax`).

    The arguments are in the notation `outer`, their strings and constants in `scalars`, and what they nest in `inner`.
    With `all_required`, an object that has too many required keys to track gets those in the order of the schema.
    With `in_order`, a closed object has all its keys in that order, each at most once.

    Each node of the schema is written once for each notation. The rule of an object or an array is named at once and
    defined later, which is how recursion ends.
    """

    def __init__(
        self,
        rules: Rules,
        outer: Notation,
        scalars: Notation,
        inner: Notation,
        all_required: bool,
        string: str | None = None,
        few_keys: bool = False,
        in_order: bool = False,
    ) -> None:
        """`string` is the rule for every string value, in place of the notation's own."""
        self._few_keys = few_keys
        self._in_order = in_order
        self._rules = rules
        self._string = string
        self._outer = outer
        self._scalars = scalars
        self._inner = inner
        self._all_required = all_required
        self._root: Json = {}
        self._values: dict[tuple[int, Notation], tuple[Json, list[Value]]] = {}  # holds the node, to keep its id
        self._containers: dict[tuple[int, str], tuple[Json, str]] = {}
        self._undefined: deque[tuple[str, str, Json]] = deque()

    def write(self, schema: Json) -> str:
        """Adds the rules for one schema, and returns the grammar that refers to them."""
        self._root = schema
        # What a node allows depends on the root of its references. Only the rules for any value serve every schema.
        self._values = {key: entry for key, entry in self._values.items() if entry[0] is _ANY_VALUE}
        self._containers = {key: entry for key, entry in self._containers.items() if entry[0] is _ANY_VALUE}
        root = either(self._object(node, self._outer, self._scalars) for node in self._root_objects())
        while self._undefined:
            name, type_name, node = self._undefined.popleft()
            if type_name == "object":
                self._rules.define(name, self._object(node, self._inner, self._inner))
            else:
                self._rules.define(name, self._array(node))
        return root

    def holds_in_full(self, schema: Json) -> bool:
        """Whether the grammar, with its keys in any order, takes nothing that breaks a plain schema."""
        for node in all_nodes(schema):
            if node.get("properties") and takes_undeclared_keys(node):
                notation = self._outer if node is schema else self._inner
                if not (self._few_keys and _can_exclude(notation, node["properties"])):
                    return False
        return not forgets_required_keys(schema)

    def _root_objects(self) -> list[Json]:
        objects, seen = [], set()
        pending = [self._root]
        for node in pending:  # grows as it goes
            if id(node) in seen:
                continue
            seen.add(id(node))
            if "$ref" in node:
                pending.append(resolve(self._root, node["$ref"]))
            elif "anyOf" in node:
                pending += node["anyOf"]
            elif "enum" in node:
                objects += [_schema_of(value) for value in node["enum"] if isinstance(value, dict)]
            else:
                objects.append(node)
        return objects or [_ANY_VALUE]

    def _allowed(self, node: Json | bool, notation: Notation) -> list[Value]:
        """The values that a node allows, with one entry for each type."""
        if not isinstance(node, dict) or not node:
            node = _ANY_VALUE
        identity = (id(node), notation)
        if identity not in self._values:
            by_type: dict[str, list[str]] = {}
            for value in self._alternatives(node, notation):
                by_type.setdefault(value.type, []).append(value.grammar)
            values = [Value(name, self._rules.named(grammars)) for name, grammars in by_type.items()]
            self._values[identity] = (node, values)
        return self._values[identity][1]

    def _alternatives(self, node: Json, notation: Notation) -> list[Value]:
        if "$ref" in node:
            return self._allowed(resolve(self._root, node["$ref"]), notation)
        if "anyOf" in node:
            return [value for branch in node["anyOf"] for value in self._allowed(branch, notation)]
        if "enum" in node:
            return [self._constant(value, notation) for value in node["enum"]]
        types = [node["type"]] if isinstance(node["type"], str) else node["type"]
        return [Value(name, self._typed(name, node, notation)) for name in types]

    def _constant(self, value: Any, notation: Notation) -> Value:
        type_name = type_of(value)
        if type_name in ("array", "object"):
            return Value(type_name, self._typed(type_name, _schema_of(value), notation))
        return Value(type_name, notation.constant(value))

    def _typed(self, type_name: str, node: Json, notation: Notation) -> str:
        match type_name:
            case "string":
                return self._string or notation.string()
            case "integer":
                return integers(node.get("minimum"), node.get("maximum"))
            case "number":
                return "number"
            case "boolean":
                return either(map(notation.constant, (True, False)))
            case "null":
                return notation.constant(None)
        identity = (id(node), type_name)
        if identity not in self._containers:
            self._containers[identity] = (node, self._rules.reserve())
            self._undefined.append((self._containers[identity][1], type_name, node))
        return self._containers[identity][1]

    def _array(self, node: Json) -> str:
        notation, rules = self._inner, self._rules
        fixed = [rules.add(notation.item(self._allowed(item, notation))) for item in node.get("prefixItems", ())]
        further = None
        if node["items"] is not False:
            further = rules.add(notation.item(self._allowed(node["items"], notation)))
        least = min(node.get("minItems", 0), _MAX_COUNTED_ITEMS)
        most = node.get("maxItems")
        leading = fixed or ([further] if further else [])
        if not leading or most == 0:
            return notation.enclose("array", None, may_be_empty=True)

        rest = EMPTY
        if further and most != len(leading):
            at_most = "" if most is None or most > _MAX_COUNTED_ITEMS else most - len(leading)
            rest = f"({notation.separator} {further}){{{max(least - len(leading), 0)},{at_most}}}"
        for position in range(len(leading) - 1, 0, -1):
            from_here = f"{notation.separator} {leading[position]} {rest}"
            rest = rules.add(from_here if position < least else f"{EMPTY} | {from_here}")
        return notation.enclose("array", f"{leading[0]} {rest}", may_be_empty=least == 0)

    def _object(self, node: Json, notation: Notation, scalars: Notation) -> str:
        def member(key: Key, schema: Json | bool) -> Member:
            return notation.placed_member(key, self._allowed(schema, scalars))

        required = node.get("required", [])
        declared = node.get("properties", {})
        excludes = self._few_keys and _can_exclude(notation, declared)
        other = OtherKey(tuple(declared) if excludes and takes_undeclared_keys(node) else ())
        undeclared = [member(other, schema) for schema in node.get("patternProperties", {}).values()]
        if takes_undeclared_keys(node):
            undeclared.append(member(other, node["additionalProperties"]))
            if node["additionalProperties"] in (True, {}) and not (self._all_required or excludes):
                declared = _beside_any_member(declared, required)
        members = {key: member(key, schema) for key, schema in declared.items()}
        if not members and not undeclared:
            return notation.enclose("object", None, may_be_empty=True)

        needed = {members[key] for key in required}
        if self._in_order and not undeclared:
            return notation.enclose("object", _listed(self._rules, members.values(), needed), not required)
        in_order = self._all_required and len(required) > MAX_TRACKED_KEYS
        if in_order:
            tracked = [key for key in members if members[key] in needed]
        elif len(members) < MAX_TRACKED_KEYS:
            tracked = list(members)  # so that none can come twice
        else:
            tracked = required[:MAX_TRACKED_KEYS]
        once = [members.pop(key) for key in tracked]
        order = _Order(self._rules, [*members.values(), *undeclared])
        entries = order.fixed(once) if in_order else order.free(tuple(once), needed)
        return notation.enclose("object", entries, may_be_empty=not required)


class _Order:
    """One or more members of an object. Some come at most once, and `repeatable` ones may stand anywhere among them."""

    def __init__(self, rules: Rules, repeatable: list[Member]) -> None:
        self._rules = rules
        self._other: Member | None = None
        if repeatable:
            lasts, then_mores = zip(*repeatable, strict=True)
            self._other = Member(rules.named(lasts), rules.named(then_mores))
        self._rests: dict[tuple[Member, ...], str] = {}

    def fixed(self, members: list[Member]) -> str:
        *leading, final = members
        others, end = "", final.last
        if self._other:
            others = self._rules.add(f"{self._other.then_more}*")
            end = either((end, f"{final.then_more} {others} {self._other.last}"))
        return " ".join([*(f"{others} {member.then_more}" for member in leading), others, end])

    def free(self, unused: tuple[Member, ...], needed: set[Member]) -> str:
        """One more member, and whatever may follow it in any order. The object cannot end before those `needed`."""
        if unused in self._rests:
            return self._rests[unused]
        alternatives = []
        for member in unused:
            left = tuple(other for other in unused if other != member)
            if needed.isdisjoint(left):
                alternatives.append(member.last)
            if left or self._other:
                alternatives.append(f"{member.then_more} {self.free(left, needed)}")
        if self._other is None:
            name = self._rules.add(" | ".join(alternatives))
        else:
            if needed.isdisjoint(unused):
                alternatives.append(self._other.last)
            name = self._rules.repeating(self._other.then_more, alternatives)
        self._rests[unused] = name
        return name


def _can_exclude(notation: Notation, declared: Json) -> bool:
    return notation.excludes_keys and all(map(_USUAL_KEY.fullmatch, declared))


def _listed(rules: Rules, members: Iterable[Member], needed: set[Member]) -> str:
    """One or more of the members, in their order. Only those that are not `needed` may be left out."""
    rest, may_end = "", True
    for member in reversed(list(members)):
        alternatives = [member.last] if may_end else []
        if rest:
            alternatives.append(f"{member.then_more} {rest}")
        if member in needed:
            may_end = False
        elif rest:
            alternatives.append(rest)
        rest = rules.add(" | ".join(alternatives))
    return rest


def _beside_any_member(declared: Json, required: list[str]) -> Json:
    """What is left to hold of an object's declared keys where any key may have any value.

    A declared key can pass for an undeclared one, so its value is the check's to hold. An optional key then needs no
    rules. A required one counts whatever its value: else a model that wrote a wrong one could never end the object.
    """
    left = {key: schema for key, schema in declared.items() if not _USUAL_KEY.fullmatch(key)}
    return left | dict.fromkeys(required, True)


def _schema_of(constant: list[Any] | Json) -> Json:
    """A plain schema that allows only this value, in any spelling."""
    if isinstance(constant, list):
        items = [{"enum": [entry]} for entry in constant]
        return {"type": "array", "prefixItems": items, "items": False, "minItems": len(items)}
    properties = {key: {"enum": [entry]} for key, entry in constant.items()}
    return {"type": "object", "properties": properties, "required": list(constant), "additionalProperties": False}
