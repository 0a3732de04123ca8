"""Finds the reasoning section at the head of a tag that someone else wrote."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.spec.model import ReasoningFormat
from sidecar.formats.tags.nodes import GAP, Node, const, one_of, optional, sequence

_FREE_TEXT = ("any_text", "any_tokens")
_ONLY_WHITESPACE = re.compile(r"(?:\\[nrts]|[ \n\r\t\[\]()|?*+]|\{[0-9,]+\})+")


def without_reasoning(syntax: Syntax, tag: Node) -> tuple[Node, bool] | None:
    """The tag without its leading reasoning section, and whether it had one. None if that cannot be told."""
    if syntax.reasoning is None:
        return tag, False
    try:
        finder = _Finder(syntax, syntax.reasoning)
        rest = finder.strip(tag)
        if finder.mentions_reasoning(rest or tag):
            return None
    except (KeyError, TypeError, AttributeError, RecursionError):  # no valid tag; the engine will say what is wrong
        return None
    if rest is None:
        return tag, False
    return rest, True


class _Finder:
    def __init__(self, syntax: Syntax, reasoning: ReasoningFormat) -> None:
        self._opener = reasoning.opener.strip()
        self._closer = reasoning.closer
        self._joiner = syntax.answer.joiner if syntax.answer else ""
        self._closer_is_shared = syntax.answer is not None and reasoning.closer in syntax.answer.closers

    def strip(self, node: Node) -> Node | None:
        """What follows the section; None if the node does not begin with one."""
        if node["type"] == "or":
            return self._strip_alternatives(node["elements"])
        if node["type"] in ("tags_with_separator", "triggered_tags"):
            return self._strip_listed(node)
        items = _flat(node)
        length = self._section_length(items)
        if not length:
            if len(items) > 1 and (first := self.strip(items[0])):
                return sequence(first, *items[1:])
            return None
        rest = items[_past_whitespace(items, length) :]
        if rest and (text := _text(rest[0])) and text != text.lstrip():
            rest[:1] = [GAP, const(text.lstrip())]  # a call opener can end a gate with no whitespace before it
        return sequence(*rest) if rest else None

    def mentions_reasoning(self, node: Node) -> bool:
        return any(text is None or self._is_mention(text.replace("\\", "")) for text in _strings(node))

    def _is_mention(self, text: str) -> bool:
        if self._closer_is_shared:  # and the opener may be the end of a call's header
            return text.removeprefix(self._joiner).startswith(self._opener)
        return self._opener in text or self._closer in text

    def _strip_alternatives(self, elements: list[Node]) -> Node | None:
        rests = [self.strip(element) for element in elements]
        if not any(rests):
            return None
        kept: dict[str, Node] = {}  # by their text, since alternatives often differ only in the section
        for element, rest in zip(elements, rests, strict=True):
            if rest:
                kept[repr(rest)] = rest
            elif not self._is_ended_by_call(_flat(element)):
                kept[repr(element)] = element
        return one_of(*kept.values())

    def _strip_listed(self, node: Node) -> Node | None:
        """A list of tags that has the section as one of them."""
        tags = [entry for entry in node["tags"] if not (_text(entry["begin"]) or "").strip().startswith(self._opener)]
        if not tags or len(tags) == len(node["tags"]):
            return None
        rest = node | {"tags": tags}
        if "triggers" in node:
            begins = sorted(entry["begin"] for entry in tags)
            rest["triggers"] = [trigger for trigger in node["triggers"] if _starts_any(trigger, begins)]
        return sequence(optional(self._joiner), rest) if self._joiner else rest

    def _section_length(self, items: list[Node]) -> int:
        """How many items a leading section takes: [opener] [free text] closer, or a choice among such."""
        start = at = _past_whitespace(items, 0)
        if at < len(items) and items[at]["type"] in ("optional", "or") and self._is_section(items[at]):
            return at + 1
        at = self._past_opener(items, at)
        if at < len(items) and items[at]["type"] == "tag" and self._is_section(items[at]):
            return at + 1
        if at < len(items) and items[at]["type"] in _FREE_TEXT:
            at = _past_whitespace(items, at + 1)
        if self._is(items, at, self._closer):
            return at + 1
        may_close = at > start and at < len(items) and items[at]["type"] == "optional"
        if may_close and self._is_section(items[at]):
            return at + 1
        return 0

    def _is_section(self, node: Node) -> bool:
        if node["type"] == "or":
            return all(map(self._is_section, node["elements"]))
        if node["type"] == "tag":
            return self._is_block(node)
        items = _flat(node["content"] if node["type"] == "optional" else node)
        length = self._section_length(items)
        return length > 0 and _past_whitespace(items, length) == len(items)

    def _is_block(self, tag: Node) -> bool:
        begin = _text(tag["begin"])
        listed = tag["end"] if isinstance(tag["end"], list) else [tag["end"]]
        ends = [(_text(end) or "").strip() for end in listed]
        closes = self._closer in ends or self._closer + self._joiner in ends
        return begin is not None and begin.strip() in ("", self._opener) and closes

    def _is_ended_by_call(self, items: list[Node]) -> bool:
        at = self._past_opener(items, _past_whitespace(items, 0))
        return at + 1 < len(items) and items[at]["type"] == "any_text" and self._closer in items[at].get("excludes", ())

    def _past_opener(self, items: list[Node], at: int) -> int:
        if self._is(items, at, self._opener):
            return _past_whitespace(items, at + 1)
        return at

    def _is(self, items: list[Node], at: int, marker: str) -> bool:
        """Whether an item is this marker. One that only begins with it is split in two."""
        text = _text(items[at]) if at < len(items) else None
        if text is None or not text.lstrip().startswith(marker):
            return False
        if remainder := text.lstrip().removeprefix(marker):
            items[at : at + 1] = [const(marker), const(remainder)]
        return True


def _starts_any(prefix: str, sorted_texts: list[str]) -> bool:
    at = bisect_left(sorted_texts, prefix)
    return at < len(sorted_texts) and sorted_texts[at].startswith(prefix)


def _flat(node: Node) -> list[Node]:
    """A node as a list, with its sequences opened."""
    if node["type"] == "sequence":
        return [item for element in node["elements"] for item in _flat(element)]
    return [node]


def _text(node: Any) -> str | None:
    if isinstance(node, str):
        return node
    text = node.get("value") if node["type"] == "const_string" else node.get("token")
    return text if isinstance(text, str) else None


def _is_whitespace(node: Node) -> bool:
    if node["type"] == "regex":
        return _ONLY_WHITESPACE.fullmatch(node["pattern"]) is not None
    if node["type"] in ("optional", "star"):
        return _is_whitespace(node["content"])
    text = _text(node)
    return text is not None and not text.strip()


def _past_whitespace(items: list[Node], at: int) -> int:
    while at < len(items) and _is_whitespace(items[at]):
        at += 1
    return at


def _strings(node: Any) -> Iterator[str | None]:
    """All text that a tag can produce or wait for, and None for a token id, which could be any text.

    What a tag excludes, or says in a schema, does not count.
    """
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for entry in node:
            yield from _strings(entry)
    elif isinstance(node, dict) and isinstance(node.get("token"), int):
        yield None
    elif isinstance(node, dict):
        yield from _strings([v for key, v in node.items() if key not in ("excludes", "exclude_tokens", "json_schema")])
