"""A schema's regular expressions, which are JavaScript's, as xgrammar and as Python can take them."""

import re

# One token at a time, so that an escaped or bracketed character is never taken for syntax.
_TOKEN = re.compile(
    r"(?P<bad>\\[1-9bBpPkAZz]|\(\?(?![:]|P?<[A-Za-z_])|\x00|\{(?!\d+(,\d*)?\})|\[\])|\\.|\[(?P<set>(\\.|[^\]])*)\]|.",
    re.DOTALL,
)


def python_compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def supports_pattern(pattern: str) -> bool:
    """False for look-around, back-references, word boundaries, Unicode classes and inline flags, and for bad syntax."""
    for token in _TOKEN.finditer(pattern):
        if token["bad"] or re.search(r"\\[pP]|\x00", token["set"] or ""):
            return False
    # Python spells named groups and the class of everything differently, and takes no class as a range's end.
    respelled = re.sub(r"\(\?<(?=\w)", "(?P<", re.sub(r"\\[wdsWDS]-|-\\[wdsWDS]", "a", pattern))
    return python_compiles(respelled.replace("[^]", "."))


def whole_match(pattern: str) -> str:
    """JSON Schema searches where xgrammar matches the whole string, so `^https://` would allow nothing after it."""
    alternatives: list[list[str]] = [[]]
    depth = 0
    for token in (match[0] for match in _TOKEN.finditer(pattern)):
        depth += (token == "(") - (token == ")")
        if token == "|" and depth == 0:
            alternatives.append([])
        else:
            alternatives[-1].append(token)
    return "|".join(".*" * ("^" not in each) + "".join(each) + ".*" * ("$" not in each) for each in alternatives)
