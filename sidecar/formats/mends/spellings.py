"""The ways in which models get a format's markup wrong, worked out from the right way.

They are tried only after the format's own spellings have failed, and count only with an offered tool's name or one of
its keys in them. Each is worked out when a reply first needs it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from sidecar.formats.model import CallForm, CallFormat, Codec, Layout
from sidecar.formats.template import Field, Template

_MARKER = re.compile(r"<[^<>\s{}]+>|\[/?[A-Z_]+\]")
_REWRITES = (
    (r' \w+="\{(?:type|index)\}"', ""),  # an attribute is left out
    (r'"', ""),
    (r'"', "'"),
    (r'"(\{(?:name|key)\})"', r"\1"),
    (r"=(\{(?:name|key)\})", r'="\1"'),  # <function=f> in the style of other families
    (r"=(\{(?:name|key)\})", r' name="\1"'),
    (r' name="(\{(?:name|key)\})"', r"=\1"),
    (r"(?<=>)[a-z]+(?=[:<])", ""),  # the word in <|tool_call>call:f
    (r"(?<=>)[a-z]+:", ""),
    (r"(?<=\})>\s*\Z", ""),
)
_OBJECT = CallForm(Template(), Codec.OBJECT, Template(), in_tag=False)
_OBJECTS = Layout(Template(), (_OBJECT,), Template((",",)), Template(), unmarked=True, at_start=True, is_slip=True)
_LIST_OF_OBJECTS = replace(_OBJECTS, opening=Template(("[",)), closing=Template(("]",)))


@lru_cache(maxsize=256)
def misspelt(head: Template) -> tuple[Template, ...]:
    """A call's or a pair's head, with one thing wrong in each."""
    texts = dict.fromkeys(text for text in _misspellings(head.source) if text != head.source)
    return tuple(template for template in map(Template.parse, texts) if _is_readable(template))


def _misspellings(text: str) -> Iterator[str]:
    for pattern, replacement in _REWRITES:
        yield re.sub(pattern, replacement, text)
    for marker in _MARKER.finditer(text):
        yield f"{text[: marker.end()]}{{space}}{text[marker.start() :]}"
    for marker in _MARKER.finditer(text):
        yield text[: marker.start()] + text[marker.end() :]


def _is_readable(head: Template) -> bool:
    """Only a name or a key shows by itself where it ends."""
    return all(token or step.name in ("name", "key") for step, token in head.followed if isinstance(step, Field))


@lru_cache(maxsize=256)
def misspelt_forms(layout: Layout) -> tuple[CallForm, ...]:
    if layout.unmarked:
        return ()
    usual = layout.forms[0]
    forms = [replace(usual, head=head) for head in misspelt(usual.head)]
    if usual.codec in (Codec.PAIRS, Codec.ELEMENTS):
        forms.append(replace(usual, codec=Codec.JSON))
    return tuple(forms)


@lru_cache(maxsize=256)
def misspelt_openers(layout: Layout) -> tuple[str, ...]:
    """What a run may start with besides its own openers. All begin as one of those does."""
    if layout.opening.steps:
        return ()
    beginnings = tuple(opener[:2] for opener in layout.openers)
    openers = (form.head.opener for form in misspelt_forms(layout))
    return tuple(dict.fromkeys(opener for opener in openers if opener.startswith(beginnings)))


@lru_cache(maxsize=64)
def unmarked_layouts(calls: CallFormat) -> tuple[Layout, ...]:
    """Calls with no marker before them: the format's own without its opener, and plain JSON objects."""
    layout = calls.layouts[0]
    usual = layout.forms[0]
    opener = _MARKER.match(usual.head.source)
    if opener and not layout.opening.steps:
        head = Template.parse(usual.head.source[opener.end() :])
        if head.opener:
            return replace(_OBJECTS, forms=(replace(usual, head=head),)), _OBJECTS
    return (_OBJECTS,)


@lru_cache(maxsize=64)
def fenced_layouts(calls: CallFormat) -> tuple[Layout, ...]:
    """What a code fence may hold."""
    own = (replace(layout, is_slip=layout.unmarked) for layout in calls.layouts)
    return *own, *unmarked_layouts(calls), _LIST_OF_OBJECTS


@lru_cache(maxsize=64)
def surplus_closers(calls: CallFormat) -> tuple[str, ...]:
    """What models write once too often after a call, the longest first. No text would begin with one."""
    layouts = (*calls.layouts, *calls.slips)
    templates = [form.tail for layout in layouts for form in layout.forms] + [layout.closing for layout in layouts]
    markers = {token for template in templates for token in template.tokens if any(map(str.isalpha, token))}
    return *sorted(markers, key=lambda marker: (-len(marker), marker)), "}"
