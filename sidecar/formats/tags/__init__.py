"""Structural tags: the grammars that hold a model to its format, in xgrammar's nodes."""

from sidecar.formats.tags.arguments import held_in_any_order
from sidecar.formats.tags.basic import basic_tag
from sidecar.formats.tags.calls import answer_tag, calls_tag, free_text
from sidecar.formats.tags.classify import without_reasoning
from sidecar.formats.tags.escapes import with_escapes
from sidecar.formats.tags.nodes import Node, any_text, json_schema, sequence
from sidecar.formats.tags.reasoning import Cap, after_gate, with_reasoning
from sidecar.formats.tags.values import forgets_required_keys

__all__ = [
    "Cap",
    "Node",
    "after_gate",
    "answer_tag",
    "any_text",
    "basic_tag",
    "calls_tag",
    "forgets_required_keys",
    "free_text",
    "held_in_any_order",
    "json_schema",
    "sequence",
    "with_escapes",
    "with_reasoning",
    "without_reasoning",
]
