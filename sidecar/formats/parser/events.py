"""What a parser reports. A call arrives as one `Call`, or as a `CallStart` and its `CallArguments`; never as both."""

from collections.abc import Iterable
from enum import StrEnum
from itertools import groupby
from typing import cast

from msgspec import Struct


class Reasoning(Struct, frozen=True):
    text: str


class Content(Struct, frozen=True):
    text: str


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # a JSON object


class CallStart(Struct, frozen=True):
    id: str
    name: str


class CallArguments(Struct, frozen=True):
    """The next piece of the JSON object of the last `CallStart`."""

    text: str


class BadCall(Struct, frozen=True):
    """The content that follows begins with a malformed call. Only a parser that was asked to reports these."""

    name: str | None  # None if it failed before naming a tool, as prose about a marker does


Event = Reasoning | Content | Call | CallStart | CallArguments
_Text = Reasoning | Content | CallArguments


def text_of(events: Iterable[object], kind: type[Reasoning | Content]) -> str:
    return "".join([event.text for event in events if isinstance(event, kind)])


def merged(events: Iterable[Event]) -> list[Event]:
    """The same events, with neighbouring texts of one kind joined."""
    result: list[Event] = []
    for kind, run in groupby(events, type):
        alike = list(run)
        if len(alike) > 1 and issubclass(kind, _Text):
            result.append(kind("".join([event.text for event in cast("list[_Text]", alike)])))
        else:
            result += alike
    return result


class Mend(StrEnum):
    """The kinds of slip that are mended. Their words go into the log and the metrics."""

    MARKUP = "markup"  # a marker was missing, surplus, stray or of another version
    UNMARKED = "unmarked"  # the whole answer was a call with no marker
    SYNTAX = "syntax"  # the arguments were not quite JSON
    NAME = "name"  # it differed from an offered tool's in case or prefix
    WRAPPER = "wrapper"  # the arguments stood inside another object
    TYPE = "type"  # a value's type contradicted the schema
    BLANK = "blank"  # an optional value that cannot be a string was left blank
    REPEAT = "repeat"  # a key came twice
