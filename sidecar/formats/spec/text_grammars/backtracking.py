"""Checks a finished text against a regular expression that is no TextGrammar, as one with look-around is not."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from sidecar.formats.spec.text_grammars.matching import UndecidedError
from sidecar.formats.spec.text_grammars.tree import UnsupportedError
from sidecar.schema.patterns import backtracks

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_LONGEST_PATTERN = 256  # each look-around in it is compiled and run by itself
_LONGEST_TEXT = 65_536
_LONGEST_BACKTRACKED = 256  # each look-around inside another multiplies the time by the text's length
_MOST_BACKTRACKS = 10_000
_MOST_REGEX_BYTES = 2**19
_ESCAPE = re.compile(r"\\.")
_IN_UNICODE = {r"\w": r"[\p{L}\p{M}\p{N}_]", r"\W": r"[^\p{L}\p{M}\p{N}_]"}


def matches_regex(pattern: str, text: str) -> bool:
    """Raises UndecidedError."""
    from jsonschema_rs import ValidationError, ValidationErrorKind

    if len(text) > (_LONGEST_BACKTRACKED if backtracks(pattern) else _LONGEST_TEXT):
        raise UndecidedError
    try:
        compiled(pattern, beyond_ascii=not text.isascii()).validate(text)
    except UnsupportedError:
        raise UndecidedError from None
    except ValidationError as error:
        if not isinstance(error.kind, ValidationErrorKind.Pattern):  # the matcher gave up
            raise UndecidedError from None
        return False
    except ValueError:  # half a surrogate pair
        return False
    return True


@lru_cache(maxsize=16)
def compiled(pattern: str, beyond_ascii: bool = False) -> "Validator":
    r"""`beyond_ascii`: `\w` takes any letter, as in Lark, which makes it far larger. Raises UnsupportedError."""
    import jsonschema_rs

    if len(pattern) > _LONGEST_PATTERN:
        raise UnsupportedError(f"it has look-around or the like, and more than {_LONGEST_PATTERN} characters")
    if beyond_ascii:
        pattern = _ESCAPE.sub(lambda escape: _IN_UNICODE.get(escape[0], escape[0]), pattern)
    options = jsonschema_rs.FancyRegexOptions(
        backtrack_limit=_MOST_BACKTRACKS, size_limit=_MOST_REGEX_BYTES, dfa_size_limit=_MOST_REGEX_BYTES
    )
    try:
        return jsonschema_rs.Draft202012Validator({"pattern": f"^(?:{pattern})$"}, pattern_options=options)
    except ValueError:
        raise UnsupportedError("it is no valid regular expression, or too large a one") from None
