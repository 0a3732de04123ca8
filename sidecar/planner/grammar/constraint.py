"""The grammar that a client brought, in any engine's spelling, as a part that a structural tag can hold."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sidecar import jsonio
from sidecar.body import Body, checked
from sidecar.engines import Engine
from sidecar.errors import RequestError
from sidecar.formats.tags import json_schema, with_escapes
from sidecar.jsonio import Json
from sidecar.schema.patterns import portable, supports_pattern
from sidecar.schema.relax import Relaxed, relax
from sidecar.schema.walk import SchemaError

_ANY_OBJECT = {"type": "object"}


@dataclass(frozen=True)
class Constraint:
    field: str
    """The request's field that holds it."""
    kind: str
    """structural_tag, json, regex, choice or grammar."""
    value: Any
    strict: bool = False
    engine_falls_back: bool = False
    """Whether the engine has another grammar backend for what xgrammar cannot enforce."""

    @property
    def is_tag(self) -> bool:
        return self.kind == "structural_tag"

    @property
    def exact_answer(self) -> bool:
        """Whether whitespace at the answer's two ends is part of it, as it is not around JSON."""
        return self.kind in ("regex", "choice", "grammar")

    @cached_property
    def fits_in_tag(self) -> bool:
        """Whether a tag holds it at least as well as the engine would. If not, it stays where it is."""
        if self.kind == "regex":
            return supports_pattern(self.value)
        if self.kind != "json":
            return True
        try:
            is_exact = not self._relaxed.unenforced
        except RequestError:
            return False  # the engine's to judge
        return is_exact or not (self.strict or self.engine_falls_back)

    @property
    def loses_format(self) -> bool:
        """Whether a tag would hold this schema without one of its `format` keywords."""
        return self.kind == "json" and self.fits_in_tag and "format" in self._relaxed.unenforced

    @cached_property
    def _relaxed(self) -> Relaxed:
        """The engines enforce an answer's schema in full, whether or not it says `strict`."""
        try:
            return relax(self.value, strict=True)
        except SchemaError as error:
            raise RequestError(f"the schema of {self.field} {error}", self.field) from None

    def as_format(self) -> Json:
        if self.kind == "structural_tag":
            return tag_format(self.value, self.field)
        if self.kind == "json":
            return json_schema(with_escapes(self._relaxed.schema, exact=True))  # an answer is not written again
        if self.kind == "regex":
            return {"type": "regex", "pattern": portable(self.value)}
        if self.kind == "choice":
            return {"type": "or", "elements": [{"type": "const_string", "value": str(word)} for word in self.value]}
        lark = {} if "::=" in self.value else {"syntax": "lark"}
        return {"type": "grammar", "grammar": self.value, **lark}


def read_constraint(body: Body, engine: Engine) -> Constraint | None:
    """Only the fields that this engine reads count."""
    found = [_response_format(body.get("response_format", dict))] if "response_format" in body else []
    for field in engine.release.constraint_fields:
        if field == "structured_outputs":
            found.append(_structured_outputs(body.get(field, dict) or {}))
        elif text := body.get(field, str):
            found.append(Constraint(field, "regex" if field == "regex" else "grammar", text))
    constraints = [constraint for constraint in found if constraint]
    if len(constraints) > 1:
        first, second = constraints[0].field, constraints[1].field
        raise RequestError(f"{first} and {second} both constrain the output; send one of them", second)
    if not constraints:
        return None
    # vLLM 0.35 turns to guidance. SGLang 1.0.1 refuses such a schema.
    return replace(constraints[0], engine_falls_back=engine.release.falls_back_to_other_backend)


def whole_tag(inner: Json) -> Json:
    return {"type": "structural_tag", "format": inner}


def tag_format(tag: Any, name: str) -> Json:
    """The `format` of a tag in either shape, given as an object or as JSON text."""
    tag = _parsed(tag, name)
    if isinstance(tag, dict) and isinstance(tag.get("format"), dict):
        inner: Json = tag["format"]
        return inner
    try:
        tags = [
            {
                "type": "tag",
                "begin": structure["begin"],
                "content": {"type": "json_schema", "json_schema": structure.get("schema") or {}},
                "end": structure["end"],
            }
            for structure in tag["structures"]
        ]
        at_least_one = bool(tag.get("at_least_one"))
        return {"type": "triggered_tags", "triggers": tag["triggers"], "tags": tags, "at_least_one": at_least_one}
    except (KeyError, TypeError, AttributeError):
        raise RequestError(
            f"the structural tag in {name} needs `format`, or `structures` and `triggers`", name
        ) from None


def _response_format(given: Json | None) -> Constraint | None:
    kind = given.get("type") if given else None
    if kind == "structural_tag":
        return Constraint("response_format", "structural_tag", given)
    if kind == "json_object":
        return Constraint("response_format", "json", _ANY_OBJECT)
    if given is None or kind != "json_schema":
        return None
    # SGLang also takes the schema one level up.
    holder = checked(given.get("json_schema"), dict, "response_format.json_schema") or given
    schema = checked(holder.get("schema"), dict, "response_format.json_schema.schema")
    if schema is None:
        raise RequestError("response_format.json_schema.schema is missing", "response_format")
    return Constraint("response_format", "json", schema, holder.get("strict") is True)


def _structured_outputs(given: Json) -> Constraint | None:
    field = "structured_outputs"
    if given.get("json") is not None:
        return Constraint(field, "json", _parsed(given["json"], f"{field}.json"))
    if given.get("json_object"):
        return Constraint(field, "json", _ANY_OBJECT)
    if given.get("structural_tag"):
        return Constraint(field, "structural_tag", given["structural_tag"])
    for kind, shape in (("regex", str), ("grammar", str), ("choice", list)):
        if value := checked(given.get(kind), shape, f"{field}.{kind}"):
            return Constraint(field, kind, value)
    return None


def _parsed(value: Any, name: str) -> Any:
    try:
        return jsonio.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise RequestError(f"{name} is not valid JSON: {error}", name) from None
