"""Lark's syntax errors, reworded for the person who wrote the file."""

import unicodedata
from collections.abc import Iterator, Set
from contextlib import suppress

from lark import Token, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from sidecar.errors import ConfigError
from sidecar.rules.options import OPTIONS
from sidecar.rules.settings import SETTINGS, setting_name
from sidecar.rules.source import Source, did_you_mean, one_of, quoted

_CURLY = "“”„‟‘’‚‛«»＂＇\udc91\udc92\udc93\udc94"  # the last four are how Windows-1252 saves them
_TOP_LEVEL = ("MODEL", "ALIAS", "CALLER", "EXPOSE", "HIDE", "TEST")
_IN_TESTS = ("ENGINE", "SEND", "EXPECT")
_IN_SCOPES = ("DEFAULT", "FORCE", "LIMIT", "DROP", "WHEN")
_KEYWORDS = (*_IN_SCOPES, "KEY", "HEADER", "USER", *_TOP_LEVEL, *_IN_TESTS, "_AND", "_HAS", "_IN", "SIDECAR")
_SIGNS = {"_COLON": ":", "_EQUALS": "=", "_COMMA": ",", "OPEN": "{", "_CLOSE": "}", "_CLOSE_LIST": "]"}


def syntax_error(source: Source, error: UnexpectedInput, tokens: Iterator[Token]) -> ConfigError:
    """`tokens` is the text lexed anew, from which we learn what led up to the error."""
    if not isinstance(error, UnexpectedToken):
        offset = error.pos_in_stream or 0
        return _bad_character(source, offset)
    found, accepted = error.token, error.accepts or error.expected
    before = _tokens_before(found, tokens)
    unclosed = _unclosed(before)
    complete = _between_statements(accepted)
    if found.type == "$END" and unclosed and "_CLOSE" in accepted:
        return source.place(unclosed[-1].start_pos or 0).error("this `{` is never closed; expected `}`")
    if before and not complete and (found.type == "$END" or _starts_next_rule(found, before[-1])):
        message = f"expected {_expectation(accepted)} after {quoted(before[-1])}"
        return source.place(before[-1].end_pos or 0).error(message)
    shown = "nothing" if found.type == "$END" else quoted(found)
    message = f"expected {_expectation(accepted)}, found {shown}{_advice(found, accepted, before)}"
    return source.place(found.start_pos or 0).error(message)


def _bad_character(source: Source, offset: int) -> ConfigError:
    char = source.text[offset]
    if char in "\"'":
        rest = source.text[offset:].partition("\n")[0]
        curly = next((index for index, each in enumerate(rest) if each in _CURLY), None)
        if curly is None:
            return source.place(offset).error(f"this string is never closed; expected {char} before the line ends")
        return _bad_character(source, offset + curly)
    if char in _CURLY:
        message = "curly quotes (“ ” ‘ ’) do not make a string; use straight quotes, \" or '"
    elif "\udc80" <= char <= "\udcff":
        message = "this is not UTF-8; save the file as UTF-8"
    elif char == "\x1b":
        message = "unexpected terminal escape code; save the text without its colours"
    elif source.text.startswith("```", offset):
        message = "unexpected Markdown fence; remove this line, and the one that closes it"
    elif char == "/":
        message = 'unexpected `/`; a path goes in quotes, as in "/path", and a comment starts with `#`'
    elif char.isascii() and char.isprintable():
        message = f"unexpected character `{char}`"
    else:
        message = f"unexpected character U+{ord(char):04X} ({unicodedata.name(char, 'not printable').lower()})"
    return source.place(offset).error(message)


def _tokens_before(found: Token, tokens: Iterator[Token]) -> list[Token]:
    before = []
    with suppress(UnexpectedCharacters):
        for token in tokens:
            if found.type != "$END" and token.start_pos == found.start_pos:
                break
            before.append(token)
    return before


def _unclosed(tokens: list[Token]) -> list[Token]:
    braces = []
    for token in tokens:
        if token.type == "OPEN":
            braces.append(token)
        elif token.type == "_CLOSE" and braces:
            braces.pop()
    return braces


def _between_statements(accepted: Set[str]) -> bool:
    return "_SEMICOLON" in accepted


def _starts_next_rule(found: Token, previous: Token) -> bool:
    """Whether the fault lies with an unfinished line above, and not with what was found."""
    return found.line != previous.line and found.type not in ("WORD", "STRING")


def _expectation(accepted: Set[str]) -> str:
    if _between_statements(accepted):
        starts = [f"`{name.lower()}`" for name in _KEYWORDS if name in accepted and not name.startswith("_")]
        if "OPTION" in accepted:
            starts.append("an option such as `tool_parser`")
        if "_CLOSE" in accepted:
            starts.append("`}`")
        return one_of(starts)
    if "WORD" in accepted:
        if "OPTION" in accepted:
            return "the name of a setting"
        if "LIMIT" in accepted:  # only a key may be that keyword
            return "a key in quotes"
        return "a value"
    wanted = []
    if "STRING" in accepted:
        wanted.append("a string in quotes")
    wanted += [f"`{name.lstrip('_').lower()}`" for name in _KEYWORDS if name in accepted]
    wanted += [f"`{sign}`" for name, sign in _SIGNS.items() if name in accepted]
    return one_of(wanted or ["the end of the file"])


def _advice(found: Token, accepted: Set[str], before: list[Token]) -> str:
    if found.type == "WORD":
        return _advice_on_word(found, accepted)
    if found.type == "_COMMA" and before and before[-1][-1].isdigit():
        return "; write a number without commas, as in 32768 or 0.6"
    if found.type in ("_EQUALS", "_COLON") and "WORD" in accepted:
        return "; only a space stands between a setting and its value"
    if not _between_statements(accepted):
        return ""
    unclosed = _unclosed(before)
    if found.type in _TOP_LEVEL and unclosed:
        return f"; it belongs at the top level, so is the `{{` on line {unclosed[-1].line} missing its `}}`?"
    if found.type in _IN_TESTS:
        return "; it belongs in a `test` block"
    if found.type == "WHEN" and "DEFAULT" in accepted:
        return "; `when` does not nest, so join the conditions with `and`"
    return ""


def _advice_on_word(found: Token, accepted: Set[str]) -> str:
    if "DEFAULT" in accepted and setting_name(found) in SETTINGS:
        return f"; a setting needs a strength, as in `default {found} ...`"
    if "_AND" in accepted and found.lower() == "or":
        return "; alternatives are joined by commas, as in `effort low, medium`"
    if "STRING" in accepted:
        return f'; write "{found[:60]}"'
    known = [name.lstrip("_").lower() for name in _KEYWORDS if name in accepted]
    if "OPTION" in accepted:
        known += OPTIONS
    return did_you_mean(found, known)
