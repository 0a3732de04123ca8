"""Cuts wire text into pieces, so that two texts are compared by whole markers: `<think>` and `<tool>` share nothing.

A marker is known by its shape alone. Text of any other shape still works, in smaller pieces.
"""

import re
from collections.abc import Sequence

_WIDE_SIGN = r"[^\x00-\x7f\w\s▁]"
_MARKER = re.compile(
    r"<<[^<>{}\n]{1,64}>>|\[\[[^\[\]{}\n]{1,64}\]\]"
    r"|<[^<>{}\[\]\s][^<>{}\n]{0,63}>"
    r"|\[[^\[\]{}()<>\"'\s][^\[\]{}()<>\"\n]{0,63}\]"
    rf"|{_WIDE_SIGN}[\w/|｜:.▁-]{{1,64}}{_WIDE_SIGN}"
    r"|(?P<fence>(?P<sign>[@#$%~*+^!|])(?P=sign){0,3})[|｜/]{0,2}\w[\w/|｜:.▁-]{0,63}?(?P=fence)"
    r"|\({2,3}[\w/|｜:.▁-]{1,64}\){2,3}"
)
_PIECE = re.compile(rf"\{{[a-z_]+\}}|{_MARKER.pattern}|\w+|\s+|.", re.DOTALL)


def pieces(text: str) -> list[str]:
    """Markers, `{fields}`, words, runs of whitespace and single signs. Joined, they are the text."""
    return [found.group() for found in _PIECE.finditer(text)]


def visible(text: str) -> list[str]:
    """The pieces that are not whitespace."""
    return [piece for piece in pieces(text) if not piece.isspace()]


def is_marker(piece: str) -> bool:
    return _MARKER.fullmatch(piece) is not None


def has_marker(text: str) -> bool:
    return any(map(is_marker, pieces(text)))


def ends_with(text: str, marker: str) -> bool:
    return text.rstrip().endswith(marker.strip())


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    """How many pieces both begin with."""
    for position, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return position
    return min(len(first), len(second))


def shared_start(first: str, second: str) -> str:
    own = pieces(first)
    return "".join(own[: shared_length(own, pieces(second))])


def shared_end(first: str, second: str) -> str:
    own = pieces(first)
    return "".join(own[len(own) - shared_length(own[::-1], pieces(second)[::-1]) :])


def after_shared(first: str, second: str) -> tuple[str, str]:
    """What is left of each after what both begin with. Templates are careless of whitespace, so that may differ."""
    if second.startswith(first):
        return "", second[len(first) :]
    shared = shared_length(visible(first), visible(second))
    return _after(first, shared), _after(second, shared)


def _after(text: str, count: int) -> str:
    for piece in visible(text)[:count]:
        text = text.lstrip()[len(piece) :]
    return text


def first_unit(text: str) -> str:
    """The marker that a text begins with, or "". Some are of three tokens: a marker, a word and a marker."""
    found = pieces(text.lstrip())
    if not found or not is_marker(found[0]):
        return ""
    is_of_three = len(found) >= 3 and found[1].isidentifier() and is_marker(found[2])
    return "".join(found[: 3 if is_of_three else 1])


def last_marker(text: str) -> str:
    """The marker that a text ends with, or ""."""
    found = visible(text)
    if found and is_marker(found[-1]):
        return found[-1]
    return ""


def closers_like(opener: str) -> list[str]:
    """How a closer of this marker might be spelled. Only evidence can make one of them more than a guess."""
    word = re.search(r"\w", opener)
    if word is None:
        return []
    guesses = [f"{opener[:at]}/{opener[at:]}" for at in (1, word.start())]
    guesses.append(re.sub("start|begin|open", "end", re.sub("START|BEGIN|OPEN", "END", opener)))
    return [guess for guess in dict.fromkeys(guesses) if guess != opener]


def splits(text: str) -> list[tuple[str, str]]:
    """Every way to cut a text between two pieces. Those that fall between one marker and the next come first."""
    found = pieces(text)
    cuts = [("".join(found[:at]), "".join(found[at:])) for at in range(len(found) + 1)]
    return sorted(cuts, key=lambda cut: not is_clean_cut(*cut))


def is_clean_cut(before: str, after: str) -> bool:
    if not before or not after or before[-1].isspace() or after[0].isspace():
        return True
    return bool(last_marker(before)) or before.endswith((">", "}", ")"))
