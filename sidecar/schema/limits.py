"""The keywords that limit a string, a number or a count, as xgrammar 0.2.9 can hold them.

Each function takes from `source` the keywords that it can hold, and returns them. What stays behind is not enforced.
"""

import math

from sidecar.jsonio import Json
from sidecar.schema.drafts import BOUNDS
from sidecar.schema.patterns import portable, supports_pattern, whole_match

_GRAMMAR_FORMATS = frozenset(
    (
        *("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"),
        *("uri", "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"),
    )
)
_OTHER_STANDARD_FORMATS = frozenset(("idn-email", "idn-hostname", "iri", "iri-reference", "regex"))
_LARGEST_BOUND = 2**63 - 1024  # xgrammar holds integer bounds as int64, and reads them through a double
_LARGEST_COUNT = 2**31 - 1


def take_string_limits(source: Json) -> Json:
    """xgrammar holds one of `pattern`, `format` and the lengths, and would ignore the others without a word."""
    if source.get("format") not in _GRAMMAR_FORMATS | _OTHER_STANDARD_FORMATS:
        source.pop("format", None)  # such as "binary", which only annotates
    if "pattern" in source and supports_pattern(source["pattern"]):
        return {"pattern": whole_match(portable(source.pop("pattern")))}
    if source.get("format") in _GRAMMAR_FORMATS:
        return {"format": source.pop("format")}
    return take_counts(source, "minLength", "maxLength")


def take_bounds(source: Json, *, whole: bool) -> Json:
    """With `whole`, they come back as inclusive integers."""
    # A generator writes the largest value of its language's type to say "no bound".
    bounds = {key: source[key] for key in BOUNDS if key in source and abs(source[key]) <= _LARGEST_BOUND}
    if whole:
        bounds = _rounded(bounds)
    low = max(bounds.get("minimum", -math.inf), bounds.get("exclusiveMinimum", -math.inf))
    high = min(bounds.get("maximum", math.inf), bounds.get("exclusiveMaximum", math.inf))
    excludes_an_end = "exclusiveMinimum" in bounds or "exclusiveMaximum" in bounds
    if low > high or (low == high and excludes_an_end):
        return {}
    for key in BOUNDS:
        source.pop(key, None)
    return bounds


def take_counts(source: Json, least: str, most: str) -> Json:
    if source.get(least, 0) > min(source.get(most, math.inf), _LARGEST_COUNT):
        return {}
    counts = {key: int(source.pop(key)) for key in (least, most) if key in source}
    return {key: count for key, count in counts.items() if count <= _LARGEST_COUNT}


def _rounded(bounds: Json) -> Json:
    lows, highs = [], []
    if "minimum" in bounds:
        lows.append(math.ceil(bounds["minimum"]))
    if "exclusiveMinimum" in bounds:
        lows.append(math.floor(bounds["exclusiveMinimum"]) + 1)
    if "maximum" in bounds:
        highs.append(math.floor(bounds["maximum"]))
    if "exclusiveMaximum" in bounds:
        highs.append(math.ceil(bounds["exclusiveMaximum"]) - 1)
    rounded = {}
    if lows:
        rounded["minimum"] = max(lows)
    if highs:
        rounded["maximum"] = min(highs)
    return rounded
