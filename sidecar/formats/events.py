"""What a parser reports. A call arrives as one `Call`, or as a `CallStart` and its `CallArguments`; never as both."""

from collections.abc import Iterable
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


def merged(events: Iterable[Event]) -> list[Event]:
    """The same events, with neighbouring texts of one kind joined."""
    result: list[Event] = []
    for kind, run in groupby(events, type):
        if issubclass(kind, _Text):
            result.append(kind("".join(cast(_Text, event).text for event in run)))
        else:
            result.extend(run)
    return result
