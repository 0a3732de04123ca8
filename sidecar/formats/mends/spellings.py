"""A format's calls with their marker left out, or out of place. They count only with an offered tool's name."""

import re
from dataclasses import replace
from functools import lru_cache

from sidecar.formats.model import CallForm, CallFormat, Codec, Layout
from sidecar.formats.template import Template

_MARKER = re.compile(r"<[^<>\s{}]+>|\[/?[A-Z_]+\]")
OBJECT = CallForm(Template(), Codec.OBJECT, Template(), in_tag=False)
_OBJECTS = Layout(Template(), (OBJECT,), Template((",",)), Template(), unmarked=True, at_start=True, is_slip=True)
_LIST_OF_OBJECTS = replace(_OBJECTS, opening=Template(("[",)), closing=Template(("]",)))


@lru_cache(maxsize=64)
def unmarked_layouts(calls: CallFormat) -> tuple[Layout, ...]:
    """The format's own calls without their opener, and plain JSON objects."""
    layout = calls.layouts[0]
    usual = layout.forms[0]
    if not layout.unmarked and layout.opening.source.endswith("[") and layout.closing.opener.startswith("]"):
        return replace(_LIST_OF_OBJECTS, forms=layout.forms), _OBJECTS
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
def offered_only(calls: CallFormat) -> tuple[Layout, ...]:
    """The format's own layouts, for a place where no call belongs."""
    return tuple(replace(layout, is_slip=True) for layout in calls.layouts)
