"""A schema's regular expressions, which are JavaScript's, as xgrammar, Python and the validator can take them."""

import re

MAX_PATTERN = 16 * 1024
"""Characters. A longer pattern is never compiled here."""

# One token at a time, so that an escaped or bracketed character is never taken for syntax. No branch backtracks, and a
# set that never closes takes the rest of the text, so reading is linear.
_TOKEN = re.compile(
    r"""
      (?P<set> \[ (?: \\. | [^\]\\] )*+ \]? )
    | (?P<named_group> \(\?P?<[A-Za-z_]\w*+> )
    | (?P<quantifier> (?: [*+?] | \{\d++(?:,\d*+)?\} ) \?? )
    | (?P<backtracking> \\[1-9k] | \(\?<?[=!>] )
    | \(\?:
    | (?P<unsupported> \\[bBpPAZz] | \(\? | \{ | \x00 )
    | \\. | .
    """,
    re.DOTALL | re.VERBOSE,
)
_SET_MEMBER = re.compile(r"\\.|.", re.DOTALL)
_CLASSES = frozenset((r"\w", r"\d", r"\s", r"\W", r"\D", r"\S"))
_UNSUPPORTED_IN_SET = frozenset((r"\p", r"\P", "\x00"))


def python_refuses(pattern: str) -> bool:
    if len(pattern) > MAX_PATTERN:
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return True
    return False


def backtracks(pattern: str) -> bool:
    """Whether it has look-around or a back-reference, which no engine matches in linear time."""
    return any(token["backtracking"] for token in _TOKEN.finditer(pattern))


def supports_pattern(pattern: str) -> bool:
    """Whether xgrammar 0.2.9 can hold its `portable` form.

    False for look-around, back-references, word boundaries, Unicode classes and inline flags, and for bad syntax.
    """
    if len(pattern) > MAX_PATTERN:
        return False
    after_quantifier = False
    for token in _TOKEN.finditer(pattern):
        if token["backtracking"] or token["unsupported"] or (token["quantifier"] and after_quantifier):
            return False
        if token["set"] and (token[0] == "[]" or _UNSUPPORTED_IN_SET.intersection(_SET_MEMBER.findall(token[0]))):
            return False
        after_quantifier = bool(token["quantifier"])
    return not python_refuses(portable(pattern))


def portable(pattern: str) -> str:
    """The same pattern without the spellings on which engines differ. xgrammar 0.2.9 alone has two that do."""
    keeps_names = backtracks(pattern)  # a back-reference may use one
    pieces = []
    for token in _TOKEN.finditer(pattern):
        if token["set"]:
            pieces.append(_portable_set(token[0]))
        elif token["named_group"] and not keeps_names:
            pieces.append("(")
        else:
            pieces.append(token[0])
    return "".join(pieces)


def _portable_set(text: str) -> str:
    r"""In JavaScript `[^]` is any character, and the hyphen of `[\w-.]` and an inner `[` stand for themselves."""
    if text == "[^]":
        return r"[\s\S]"
    members = _SET_MEMBER.findall(text)
    for at in range(1, len(members) - 1):
        beside_class = members[at - 1] in _CLASSES or members[at + 1] in _CLASSES
        if members[at] == "[" or (members[at] == "-" and beside_class):
            members[at] = "\\" + members[at]
    return "".join(members)


def whole_match(pattern: str, any_character: str = ".") -> str:
    """JSON Schema searches where xgrammar matches the whole string, so `^https://` would allow nothing after it."""
    alternatives: list[list[str]] = [[]]
    depth = 0
    for token in (match[0] for match in _TOKEN.finditer(pattern)):
        if token.startswith("("):
            depth += 1
        elif token == ")":
            depth -= 1
        if token == "|" and depth == 0:
            alternatives.append([])
        else:
            alternatives[-1].append(token)
    return "|".join(_unanchored_ends_filled(tokens, f"{any_character}*") for tokens in alternatives)


def _unanchored_ends_filled(tokens: list[str], filler: str) -> str:
    before = "" if "^" in tokens else filler
    after = "" if "$" in tokens else filler
    if before and tokens[:2] == [".", "*"]:
        tokens = tokens[2:]
    if after and tokens[-2:] == [".", "*"]:
        tokens = tokens[:-2]
    return before + "".join(tokens) + after if tokens else filler
