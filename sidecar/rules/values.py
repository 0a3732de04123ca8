"""The kinds of value that a setting can take. Each kind reads a node, or raises an error that points at it."""

import math
import re
from dataclasses import dataclass
from typing import Any

from sidecar.errors import ConfigError
from sidecar.rules import nodes
from sidecar.rules.source import did_you_mean, one_of, quoted

MAX_DEPTH = 128

SWITCHES = {"on": "on", "enabled": "on", "true": "on", "off": "off", "disabled": "off", "false": "off"}
_JSON_WORDS = {"true": True, "false": False, "null": None, "none": None}
_NUMBER = re.compile(r"[+-]?(\d++(_\d{3})*+\.?\d*+|\.\d++)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_WHOLE = re.compile(r"[+-]?[\d_]{1,30}")
_DOTTED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.000")


def number_in(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text):
        return None
    if _WHOLE.fullmatch(text):
        return int(text)
    if not math.isfinite(float(text)):
        return None
    return float(text)


def bare_word(node: nodes.Value) -> str | None:
    """A word without quotes, in lower case."""
    if isinstance(node, nodes.Word) and not node.in_quotes:
        return node.text.lower()
    return None


def _text_of(node: nodes.Value) -> str:
    """Empty for a list or an object, which no number or choice matches."""
    if isinstance(node, nodes.Word):
        return node.text
    return ""


def json_value(node: nodes.Value, depth: int = 0) -> Any:
    """A value as JSON. `True` and `None` count as `true` and `null`; any other text needs quotes."""
    if depth > MAX_DEPTH:
        raise node.place.error(f"this value nests more than {MAX_DEPTH} levels deep")
    if isinstance(node, nodes.Array):
        return [json_value(item, depth + 1) for item in node.items]
    if isinstance(node, nodes.Object):
        return {key.text: json_value(value, depth + 1) for key, value in node.pairs}
    if node.in_quotes:
        return node.text
    if node.text.lower() in _JSON_WORDS:
        return _JSON_WORDS[node.text.lower()]
    number = number_in(node.text)
    if number is None:
        advice = did_you_mean(node.text, ("true", "false", "null")) or "; text goes in quotes"
        raise node.place.error(f"expected a JSON value, found {quoted(node.text)}{advice}")
    return number


def wrong_value(setting: str, wanted: str, node: nodes.Value, advice: str = "") -> ConfigError:
    if isinstance(node, nodes.Word):
        found = quoted(node.text)
    elif isinstance(node, nodes.Array):
        found = "a list"
    else:
        found = "an object"
    return node.place.error(f"expected {wanted} for {setting}, found {found}{advice}")


def _refuse_dotted_thousands(node: nodes.Value) -> None:
    text = _text_of(node)
    if _DOTTED_THOUSANDS.fullmatch(text):
        thousands, ones = text.replace(".", ""), text.partition(".")[0]
        raise node.place.error(f"{quoted(text)} can be read in two ways; write {thousands} or {ones}")


class Kind:
    """Any JSON value. A bare word is text, unless it is a number, `null`, or a way to say on or off."""

    def read(self, setting: str, node: nodes.Value) -> Any:
        word = bare_word(node)
        if word in SWITCHES:
            return SWITCHES[word] == "on"  # as text, "off" would be true in a chat template
        if word is not None and word != "null" and number_in(word) is None:
            return _text_of(node)
        if word is not None:
            _refuse_dotted_thousands(node)
        return json_value(node)


@dataclass(frozen=True)
class OneOf(Kind):
    words: tuple[str, ...]

    def read(self, setting: str, node: nodes.Value) -> str:
        text = _text_of(node).lower()
        word = SWITCHES.get(text, text)
        if word not in self.words:
            spellings = [*self.words, *(each for each, meaning in SWITCHES.items() if meaning in self.words)]
            raise wrong_value(setting, one_of(self.words), node, did_you_mean(text, spellings))
        return word


class Switch(Kind):
    def read(self, setting: str, node: nodes.Value) -> bool:
        return OneOf(("on", "off")).read(setting, node) == "on"


@dataclass(frozen=True)
class Number(Kind):
    low: float
    high: float
    low_is_allowed: bool = True

    def read(self, setting: str, node: nodes.Value) -> float:
        number = number_in(_text_of(node))
        if self.low_is_allowed:
            wanted = f"a number from {self.low:g} to {self.high:g}"
        else:
            wanted = f"a number above {self.low:g} and at most {self.high:g}"
        if number is None:
            raise wrong_value(setting, wanted, node)
        if not self.low <= number <= self.high or (number == self.low and not self.low_is_allowed):
            raise wrong_value(setting, wanted, node, ", which is out of range")
        return float(number)


@dataclass(frozen=True)
class Whole(Kind):
    low: int
    high: int = 2**31 - 1

    def read(self, setting: str, node: nodes.Value) -> int:
        _refuse_dotted_thousands(node)
        number = number_in(_text_of(node))
        wanted = f"a whole number from {self.low} to {self.high}"
        if number is None or number != int(number):
            raise wrong_value(setting, wanted, node)
        if not self.low <= number <= self.high:
            raise wrong_value(setting, wanted, node, ", which is out of range")
        return int(number)


@dataclass(frozen=True, slots=True)
class Share:
    """A part of the request's `max_tokens`."""

    percent: float

    def __str__(self) -> str:
        return f"{self.percent:g}%"

    def of(self, tokens: int) -> int:
        return max(0, tokens * round(self.percent * 1000) // 100_000)  # in whole numbers, as `tokens` may be any size


class WholeOrShare(Whole):
    def read(self, setting: str, node: nodes.Value) -> Any:
        text = _text_of(node)
        if not text.endswith("%"):
            return super().read(setting, node)
        percent = number_in(text.removesuffix("%"))
        if percent is None or not 0 <= percent <= 100:
            raise wrong_value(setting, "a percentage from 0% to 100%", node)
        return Share(float(percent))


class Text(Kind):
    def read(self, setting: str, node: nodes.Value) -> str:
        if not (isinstance(node, nodes.Word) and node.in_quotes and node.text):
            raise wrong_value(setting, "some text in quotes", node)
        return node.text


@dataclass(frozen=True)
class ListOf(Kind):
    """A list in brackets, or its only item without them."""

    item: Kind

    def read(self, setting: str, node: nodes.Value) -> list[Any]:
        if isinstance(node, nodes.Array):
            return [self.item.read(setting, each) for each in node.items]
        return [self.item.read(setting, node)]


class TokenBiases(Kind):
    def read(self, setting: str, node: nodes.Value) -> dict[str, float]:
        if not isinstance(node, nodes.Object):
            raise wrong_value(setting, 'an object such as {"1234": -100}', node)
        token, bias = Whole(0), Number(-100, 100)
        return {str(token.read("a token id", key)): bias.read(setting, value) for key, value in node.pairs}
