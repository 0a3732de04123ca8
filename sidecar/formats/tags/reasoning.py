"""The reasoning section of a tag: written when the sidecar owns it, and left out when the engine's gate does."""

from dataclasses import dataclass

from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.spec.model import Padding, ReasoningFormat, Start
from sidecar.formats.tags import nodes
from sidecar.formats.tags.nodes import GAP, Node, any_text, const, one_of, sequence


@dataclass(frozen=True)
class Cap:
    """A thinking budget, and what the model is made to write when it has used that up."""

    tokens: int
    padding: Padding
    message: str = ""
    closer_token: int | None = None
    """Held only to the closer's text, a model in mid-sentence may spell it in pieces, which end nothing."""


def after_gate(syntax: Syntax, rest: Node, *, exact_answer: bool = False) -> Node:
    """What follows a gate. The whitespace is optional because a call opener also ends the gate, and counts here.

    The parser keeps all whitespace of an `exact_answer`, so the tag must add none.
    """
    has_gap = _after_gap(rest) is not rest
    if exact_answer or syntax.answer or has_gap or _opens_with_text(rest):
        return rest
    return sequence(GAP, rest)


def with_reasoning(
    syntax: Syntax, rest: Node, start: Start, *, optional: bool, budget: Cap | None, exact_answer: bool = False
) -> Node:
    """A reasoning section, then the rest.

    A call also ends the section, as it does for the parser. A model that is made to close its
    reasoning after a call would write the call a second time. Only at the budget must the closer come first.
    """
    reasoning = syntax.reasoning
    if reasoning is None or start is Start.AFTER:
        return rest
    gap = None if syntax.answer else GAP  # an answer block's markers follow one another directly
    if start is Start.INSIDE:
        lead, opener = None, ""
    else:
        lead, opener = gap, reasoning.opener
    may_skip = optional and start is Start.BEFORE
    calls = None if syntax.answer else _opening_with_call(rest, syntax.call_openers)
    following = after_gate(syntax, rest, exact_answer=exact_answer)
    enders = (*reasoning.closers, *syntax.call_openers)

    only_calls_follow = calls == _after_gap(rest)
    if only_calls_follow and budget is None:
        section = sequence(lead, opener, any_text(enders), nodes.optional(reasoning.closer))
        if may_skip:
            section = _skippable(reasoning, section)
        return sequence(section, following)

    thought = _thought_within(budget, enders)
    blocks: list[Node] = []
    if thought:
        blocks.append({"type": "tag", "begin": opener, "content": thought, "end": reasoning.closer})
    if budget:
        closing = _closing(reasoning, budget, pads_answer=not (exact_answer or syntax.answer))
        blocks.append(sequence(opener, any_text(enders, budget.tokens), *closing))
    section = sequence(lead, one_of(*blocks))
    if not may_skip:
        closed = sequence(section, following)
    elif exact_answer or _opens_with_text(rest):
        closed = sequence(_skippable(reasoning, section), rest)
    else:  # whitespace belongs to the section, so that an answer without one is exactly the rest
        closed = sequence(_skippable(reasoning, sequence(section, gap)), rest)
    if calls is None or thought is None:
        return closed
    return one_of(closed, sequence(lead, opener, thought, calls))


def _thought_within(budget: Cap | None, enders: tuple[str, ...]) -> Node | None:
    """Reasoning that leaves some of the budget, so that the model may end it as it likes."""
    if budget is None:
        return any_text(enders)
    return any_text(enders, budget.tokens - 1) if budget.tokens else None


def _closing(reasoning: ReasoningFormat, budget: Cap, *, pads_answer: bool) -> list[Node | str]:
    closer: Node | str = reasoning.closer
    if budget.closer_token is not None:
        closer = {"type": "token", "token": budget.closer_token}
    after = budget.padding.after_closer if pads_answer else ""
    return [budget.message, budget.padding.before_closer, closer, after]


def _skippable(reasoning: ReasoningFormat, section: Node) -> Node:
    """A model that decides for itself may decline with a lone closer."""
    if reasoning.native_thinking == "adaptive":
        section = one_of(section, const(reasoning.closer))
    return nodes.optional(section)


def _after_gap(node: Node) -> Node:
    if node.get("type") == "sequence" and node["elements"][:1] == [GAP]:
        return sequence(*node["elements"][1:])
    return node


def _opens_with_text(node: Node) -> bool:
    """Free text needs no gap before it. With one, xgrammar would try half the vocabulary for that mask: 10 ms."""
    if node.get("type") == "sequence" and node["elements"]:
        return _opens_with_text(node["elements"][0])
    if node.get("type") == "triggered_tags":
        return not node.get("at_least_one")
    return node.get("type") == "any_text" and node.keys() <= {"type", "excludes"}


def _opening_with_call(node: Node, openers: tuple[str, ...]) -> Node | None:
    """The part of a grammar whose text begins with a call opener, if it has one."""
    node = _after_gap(node)
    match node.get("type"):
        case "or":
            found = [part for element in node["elements"] if (part := _opening_with_call(element, openers))]
            return one_of(*found) if found else None
        case "sequence":
            first = node["elements"][:1]
            return node if first and _opening_with_call(first[0], openers) == first[0] else None
        case "const_string" | "tag":
            text = node.get("value", node.get("begin"))
            return node if isinstance(text, str) and text.startswith(openers) else None
        case "tags_with_separator" | "triggered_tags":
            if node["tags"] and all(_opening_with_call({"type": "tag", **entry}, openers) for entry in node["tags"]):
                return node | {"at_least_one": True}
    return None
