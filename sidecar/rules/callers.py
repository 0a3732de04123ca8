"""Who sent a request: `caller` statements, and the signs by which a request is known as theirs."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sidecar.rules import nodes
from sidecar.rules.pattern import Pattern
from sidecar.rules.source import KEY_DIGEST, Place, did_you_mean, quoted

KEY_HEADERS = ("authorization", "x-api-key")

_HEADER_NAME = re.compile(r"[\w!#$%&'+.^`|~-]+", re.ASCII)
_USAGE = {"key": 'key "sha256:..."', "header": 'header "NAME" "GLOB"', "user": 'user "GLOB"', "caller": 'caller "NAME"'}


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    place: Place


@dataclass
class Callers:
    """Filled while the rules load, and only read afterwards. Each table is in the order of declaration."""

    by_name: dict[str, Caller] = field(default_factory=dict)
    """By the name in lower case."""
    keys: dict[str, str] = field(default_factory=dict)
    """A caller's name, by the digest of its key."""
    headers: list[tuple[str, Pattern, str]] = field(default_factory=list)
    """A header's name in lower case, a glob for its value, and the caller's name."""
    users: list[tuple[Pattern, str]] = field(default_factory=list)

    def by_headers(self, headers: Mapping[str, str]) -> str | None:
        """The caller that a key or else a header names. `headers` has to find a name that is in lower case."""
        if self.keys:
            for key in keys_in(headers):
                if name := self.keys.get(key_digest(key)):
                    return name
        for header, pattern, name in self.headers:
            value = headers.get(header)
            if value is not None and pattern.matches(value.strip()):
                return name
        return None

    def by_user(self, user: object) -> str | None:
        if not isinstance(user, str):
            return None
        return next((name for pattern, name in self.users if pattern.matches(user)), None)

    def named(self, word: nodes.Word) -> str:
        """A caller's name as it was declared."""
        if caller := self.by_name.get(word.text.casefold()):
            return caller.name
        advice = did_you_mean(word.text, self.by_name) or '; declare it, as in `caller "NAME" = header "x-team" "NAME"`'
        raise word.place.error(f"unknown caller {quoted(word.text)}{advice}")

    def declare(self, caller: Caller, signs: Iterable[nodes.Sign]) -> None:
        if first := self.by_name.get(caller.name.casefold()):
            cure = "list all its signs in one statement, with commas between"
            raise caller.place.error(
                f"the caller {quoted(caller.name)} is already declared at {first.place.origin}; {cure}"
            )
        self.by_name[caller.name.casefold()] = caller
        for sign in signs:
            kind, last = _kind(sign), sign.texts[-1]
            if kind == "key":
                self.keys.setdefault(_digest(last), caller.name)
            elif kind == "header":
                self.headers.append((_header_name(sign.texts[0]), Pattern(last.text, last.place), caller.name))
            elif kind == "user":
                self.users.append((Pattern(last.text, last.place), caller.name))
            else:
                raise sign.kind.place.error(
                    "a caller is known by a `key`, a `header` or a `user`, not by another caller"
                )

    def by_signs(self, signs: Sequence[nodes.Sign]) -> str | None:
        """The caller of a test's request, from what stands between `send` and its body."""
        headers: dict[str, str] = {}
        proven = []
        for sign in signs:
            kind, last = _kind(sign), sign.texts[-1]
            if kind == "caller":
                proven.append(self.named(last))
            elif kind == "header":
                headers[_header_name(sign.texts[0])] = last.text
            elif kind == "user":
                raise sign.kind.place.error('`user` is a member of the body, as in `send {"user": "NAME"}`')
            elif name := self.keys.get(_digest(last)):
                proven.append(name)
        if proven:
            return proven[0]
        return self.by_headers(headers)


def keys_in(headers: Mapping[str, str]) -> list[str]:
    """The keys that a request carries, each without a scheme such as `Bearer`."""
    keys = []
    for header in KEY_HEADERS:
        if words := headers.get(header, "").split(maxsplit=1):
            keys.append(words[-1].strip())
    return keys


def key_digest(key: str) -> str:
    return "sha256:" + hashlib.sha256(key.encode("utf-8", "surrogateescape")).hexdigest()


def _kind(sign: nodes.Sign) -> str:
    kind = sign.kind.text.lower()
    wanted = 2 if kind == "header" else 1
    if len(sign.texts) != wanted:
        raise sign.kind.place.error(f"expected `{_USAGE[kind]}`; for several, repeat that with commas between")
    return kind


def _digest(word: nodes.Word) -> str:
    if not KEY_DIGEST.fullmatch(word.text):
        raise word.place.error(
            "expected `sha256:` and 64 hex digits, so that the rules hold no secret; "
            'print them with `printf %s "$KEY" | sha256sum`'
        )
    return word.text.lower()


def _header_name(word: nodes.Word) -> str:
    name = word.text.lower()
    if name in KEY_HEADERS:
        raise word.place.error(f'{name} holds a secret; name it by its hash, as in `key "sha256:..."`')
    if not _HEADER_NAME.fullmatch(name):
        raise word.place.error(f'expected the name of a header, such as "x-team", found {quoted(word.text)}')
    return name
