"""Rewrites a tag in the few nodes that xgrammar 0.1.27 compiles.

That release has no `optional`, `star`, `excludes`, `max_tokens` or `style`, and takes no empty text or separator.
It calls free text and lists of calls "unlimited": one must end its sequence, the tag around it needs an end, and an
`or` must hold only such nodes or none.

A basic tag takes the same arguments as the tag it was made from. Its free text may hold any marker, and its
reasoning must be closed before a call.
"""

from sidecar.formats.spec.template import shared_start
from sidecar.formats.tags.nodes import GAP, Node, const, one_of

_NOTHING: Node = {"type": "grammar", "grammar": 'root ::= ""'}
_ANY_TEXT: Node = {"type": "any_text"}


class _NotBasicError(Exception):
    """The old nodes cannot say this."""


class _UnclosedTextError(_NotBasicError):
    """Free text that only the start of a call ends."""


def basic_tag(node: Node) -> Node | None:
    """None where the old nodes cannot say it."""
    try:
        return _basic(node, may_end_reply=True)
    except _NotBasicError:
        return None


def _basic(node: object, *, may_end_reply: bool) -> Node:
    match node:
        case {"type": "const_string", "value": str(value)}:
            return const(value) if value else _NOTHING
        case {"type": "regex", "pattern": str(pattern)}:
            return {"type": "regex", "pattern": pattern}
        case {"type": "grammar", "grammar": str(grammar), **rest} if not rest and "TagDispatch(" not in grammar:
            return {"type": "grammar", "grammar": grammar}
        case {"type": "json_schema", "json_schema": schema, **rest} if rest.keys() <= {"max_whitespace_cnt"}:
            return {"type": "json_schema", "json_schema": schema}
        case {"type": "any_text", **rest} if rest.keys() <= {"excludes"}:
            return _ANY_TEXT
        case {"type": "optional", "content": content}:
            return _either([_basic(content, may_end_reply=may_end_reply), _NOTHING])
        case {"type": "or", "elements": list(elements)}:
            return _alternatives(elements, may_end_reply)
        case {"type": "sequence", "elements": list(elements)}:
            return _sequence(elements, may_end_reply)
        case {"type": "tag"}:
            return _tag(node)
        case {"type": "tags_with_separator", "tags": list(tags), "at_least_one": True, "stop_after_first": True}:
            return _either([_tag(call) for call in tags])
        case {"type": "tags_with_separator", "tags": list(tags), "at_least_one": True, "separator": str(separator)}:
            return _repeated([_tag(call) for call in tags], separator)
        case {"type": "triggered_tags", "tags": list(tags), **rest}:
            kept = {str(key): value for key, value in rest.items() if key != "excludes"}
            return {"type": "triggered_tags", "tags": [_tag(call) for call in tags], **kept}
    raise _NotBasicError


def _tag(node: object) -> Node:
    match node:
        case {"begin": str(begin), "content": content, "end": str(end)}:
            inside = _basic(content, may_end_reply=not end)
            if end or not _is_unlimited(inside):
                return {"type": "tag", "begin": begin, "content": inside, "end": end}
    raise _NotBasicError


def _alternatives(elements: list[object], may_end_reply: bool) -> Node:
    kept = []
    for element in elements:
        try:
            kept.append(_basic(element, may_end_reply=may_end_reply))
        except _UnclosedTextError:
            continue  # reasoning that runs into a call: the alternative beside it closes the reasoning first
    return _either(kept)


def _either(elements: list[Node]) -> Node:
    if len({_is_unlimited(element) for element in elements}) != 1:
        raise _NotBasicError
    return one_of(*elements)


def _sequence(elements: list[object], may_end_reply: bool) -> Node:
    last_needed = max((place for place, element in enumerate(elements) if not _may_be_empty(element)), default=-1)
    parts: list[Node] = []
    for place, element in enumerate(elements):
        nothing_must_follow = may_end_reply and place >= last_needed
        if not parts or not _is_unlimited(parts[-1]):
            parts.append(_basic(element, may_end_reply=nothing_must_follow))
        elif parts[-1] == _ANY_TEXT:
            parts[-1] = {"type": "tag", "begin": "", "content": _ANY_TEXT, "end": _closer(element, nothing_must_follow)}
        elif element != GAP:
            raise _NotBasicError
    return {"type": "sequence", "elements": parts} if parts else _NOTHING


def _closer(node: object, nothing_must_follow: bool) -> str:
    """The text that ends free text. One that is optional at the reply's end may be a stop token, so it must stay so."""
    match node:
        case {"type": "const_string", "value": str(closer)} if closer:
            return closer
        case {"type": "optional", "content": {"type": "const_string", "value": str(closer)}} if closer:
            if not nothing_must_follow:
                return closer
    if _may_be_empty(node):
        raise _NotBasicError
    raise _UnclosedTextError


def _repeated(calls: list[Node], separator: str) -> Node:
    """One call or more. Where nothing separates them, the text that they all begin with serves as the separator."""
    if separator:
        return {"type": "tags_with_separator", "tags": calls, "separator": separator, "at_least_one": True}
    opener = shared_start([call["begin"] for call in calls])
    if not opener:
        raise _NotBasicError
    rests = [call | {"begin": call["begin"].removeprefix(opener)} for call in calls]
    return {"type": "sequence", "elements": [const(opener), _repeated(rests, opener)]}


def _may_be_empty(node: object) -> bool:
    return node == GAP or (isinstance(node, dict) and node.get("type") == "optional")


def _is_unlimited(node: Node) -> bool:
    if node["type"] in ("sequence", "or"):
        return _is_unlimited(node["elements"][-1])
    return node["type"] in ("any_text", "triggered_tags", "tags_with_separator")
