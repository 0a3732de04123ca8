"""Checks a finished value against its schema, for what no grammar holds.

The check runs on the event loop, so its work is bounded: no reference is fetched, patterns run in linear time or on
short strings only, and a schema that would have one value visited too often cannot be checked.
"""

import json
from collections import deque
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sidecar.jsonio import Json
from sidecar.schema.drafts import BOUNDS, COUNTS, constraints_of
from sidecar.schema.patterns import MAX_PATTERN, backtracks, portable
from sidecar.schema.relax import relax
from sidecar.schema.walk import DEFINITIONS, SchemaError, all_nodes, children, resolve, rewritten, with_children

if TYPE_CHECKING:
    from jsonschema_rs import Validator

MAX_BACKTRACKED = 4096
"""Characters of a string under a pattern with look-around or a back-reference. A longer one fails the check."""

_MAX_VISITS = 100_000  # of schema nodes, for one value
_MAX_PATH = 200  # of nodes inside one another, through references
_MAX_BACKTRACKS = 100_000
_MAX_REGEX_BYTES = 2**20
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")
# In the order in which they are suspected. Taking a keyword out from under one of the first can make a schema stricter.
_SUSPECTS = (
    *("not", "if", "oneOf", "unevaluatedProperties", "unevaluatedItems", "maxContains", "contains"),
    *("dependentRequired", "dependentSchemas", "propertyNames", "uniqueItems", "multipleOf", "pattern", "format"),
    *(*BOUNDS, *COUNTS, "required", "additionalProperties", "patternProperties", "enum", "const", "type"),
)


class UncheckableError(SchemaError):
    def __init__(self, keyword: str) -> None:
        super().__init__(f"has a `{keyword}` that cannot be checked")
        self.keyword = keyword


class Check:
    """Holds only the schema as it was given. Validators are large, so just the last few are kept."""

    def __init__(self, schema: Any, *, only_structure: bool = False, checks_formats: bool = True) -> None:
        """`only_structure` checks an object against the plain form that it has when it is not strict."""
        self._schema = schema
        self._only_structure = only_structure
        self.checks_formats = checks_formats

    def self_contained(self) -> Json:
        schema = self._schema
        if self._only_structure:
            schema = relax(schema, strict=False, is_object=True).schema
        return _SelfContained(schema).run()

    def prepare(self) -> None:
        """Raises UncheckableError now, rather than once there is a value."""
        _compiled(self)

    def passes(self, text: str) -> bool:
        """Far cheaper than `broken_keyword`, for JSON text that does not."""
        _, validator = _compiled(self)
        try:
            return validator.is_valid(json.loads(text))
        except (ValueError, RecursionError):
            return False

    def broken_keyword(self, text: str) -> str | None:
        """A keyword that the JSON text breaks, or None if it is valid."""
        schema, validator = _compiled(self)
        try:
            value = json.loads(text)
            if validator.is_valid(value):
                return None
        except (ValueError, RecursionError):  # also half a surrogate pair, which is no string to the validator
            return "type"
        # The errors of jsonschema-rs 0.66 grow exponentially under nested unions, and its verdict does not. So keywords
        # are taken out one after another, until the verdict turns.
        used = {keyword for node in all_nodes(schema) for keyword in node}
        for suspect in dict.fromkeys(keyword for keyword in _SUSPECTS if keyword in used):
            schema = _without(schema, suspect)
            if _validator(schema, self.checks_formats).is_valid(value):
                return suspect
        return "properties"


def _without(schema: Any, keyword: str) -> Any:
    return rewritten(schema, lambda node: {key: value for key, value in node.items() if key != keyword})


@lru_cache(maxsize=16)
def _compiled(check: Check) -> tuple[Json, "Validator"]:
    schema = check.self_contained()
    if _Visits(schema).of(schema, 0) > _MAX_VISITS:
        raise UncheckableError("$ref")
    try:
        return schema, _validator(schema, check.checks_formats)
    except ValueError as error:
        place = [step for step in getattr(error, "instance_path", ()) if step in _SUSPECTS]
        raise UncheckableError(place[-1] if place else "pattern") from None


def _validator(schema: Json, formats: bool) -> "Validator":
    import jsonschema_rs  # 10 MB, which a deployment with no tools and no schemas never needs

    patterns = jsonschema_rs.FancyRegexOptions(
        backtrack_limit=_MAX_BACKTRACKS, size_limit=_MAX_REGEX_BYTES, dfa_size_limit=_MAX_REGEX_BYTES
    )
    guarded = rewritten(schema, _with_length_guard)
    return jsonschema_rs.Draft202012Validator(guarded, validate_formats=formats, pattern_options=patterns, offline=True)


def _with_length_guard(node: Json) -> Json:
    """Look-around takes time in the square of the string's length, which the limit on backtracking does not bound."""
    is_guarded = node.get("$comment") == "guarded"
    if is_guarded or not backtracks(node.get("pattern", "")):
        return node
    rest = dict(node)
    matches = {"pattern": rest.pop("pattern"), "$comment": "guarded"}
    guard = {"if": {"maxLength": MAX_BACKTRACKED}, "then": matches, "else": False}
    return rest | {"allOf": [*rest.get("allOf", ()), guard]}


class _SelfContained:
    """Copies a schema's constraints in today's spelling, with all that it refers to in the root's `$defs`."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._names: dict[int, str] = {}
        self._uncopied: deque[tuple[str, Any]] = deque()

    def run(self) -> Json:
        definitions = {}
        root = self._reference("#")
        while self._uncopied:
            name, target = self._uncopied.popleft()
            definitions[name] = self._copy(target)
        return {"$ref": root, "$defs": definitions}

    def _copy(self, schema: Any) -> Any:
        if isinstance(schema, bool):
            return schema
        node, senseless = constraints_of(schema)
        if senseless:
            raise UncheckableError(senseless[0])
        if "$ref" in node:
            node["$ref"] = self._reference(node["$ref"])
        if "pattern" in node:
            if len(node["pattern"]) > MAX_PATTERN:
                raise UncheckableError("pattern")
            node["pattern"] = portable(node["pattern"])
        if patterned := node.get("patternProperties"):
            if any(len(pattern) > MAX_PATTERN or backtracks(pattern) for pattern in patterned):
                raise UncheckableError("patternProperties")
            node["patternProperties"] = {portable(pattern): held for pattern, held in patterned.items()}
        return with_children(node, self._copy)

    def _reference(self, reference: str) -> str:
        target = resolve(self._root, reference)
        if not isinstance(target, dict | bool):
            raise UncheckableError("$ref")
        if id(target) not in self._names:
            self._names[id(target)] = f"d{len(self._names)}"
            self._uncopied.append((self._names[id(target)], target))
        return DEFINITIONS + self._names[id(target)]


class _Visits:
    """The most nodes that one value can be held against. Shared definitions can double that at every level.

    Recursion counts for nothing, since the validator remembers its verdicts there.
    """

    def __init__(self, root: Json) -> None:
        self._root = root
        self._known: dict[int, int] = {}

    def of(self, node: Any, depth: int) -> int:
        if not isinstance(node, dict):
            return 1
        if depth > _MAX_PATH:
            raise UncheckableError("$ref")
        if id(node) not in self._known:
            self._known[id(node)] = 0
            alongside = children({keyword: node[keyword] for keyword in _SAME_VALUE if keyword in node})
            if "$ref" in node:
                alongside.append(resolve(self._root, node["$ref"]))
            inside = children({key: held for key, held in node.items() if key not in (*_SAME_VALUE, "$defs")})
            deepest = max((self.of(child, depth + 1) for child in inside), default=1)
            self._known[id(node)] = deepest + sum(self.of(child, depth + 1) for child in alongside)
        return self._known[id(node)]
