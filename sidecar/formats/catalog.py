"""Every known format, found by any name that an engine has for it, or by its markers in a text."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import Any, TypeVar

from sidecar.formats.parser.events import Call, Reasoning
from sidecar.formats.parser.parser import Parser
from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.spec.loading import inherit, read_format
from sidecar.formats.spec.model import CallFormat, Codec, Format, Part, ReasoningFormat, Start, Tool
from sidecar.formats.spec.table import Table, nearest, parse_toml
from sidecar.shipped import GRAMMARS

FORMAT_SUFFIX = ".format.toml"
_RESERVED = ("engine", "none")
_SHARED_KEYS = ("answer", "control_tokens", "request_fields", "wrappers", "strays", "next_turn")
P = TypeVar("P", bound=Part)
_DECLARED = "it reads whatever syntax the checkpoint's response_template declares"
# The parsers of SGLang 1.0.1 and vLLM 0.35.0 that have no format, and why. The engine's own parser does their work.
LEFT_TO_ENGINE = {
    "beam": "the checkpoint's response_template may replace its syntax, and no marker closes its arguments",
    "ergo": "it tells markup from text by token id, which a reply's text does not show",
    "hf": _DECLARED,
    "minicpmv": "it also turns the model's backslash-n into line breaks",
    "response_template": _DECLARED,
}

_TELLING = 5  # a shorter token occurs in any text


class Catalog:
    """Immutable once made. `extended` gives a new one."""

    def __init__(self) -> None:
        self.formats: dict[str, Format] = {}
        self.reasoning_names: dict[str, ReasoningFormat] = {}
        self.tool_names: dict[str, CallFormat] = {}
        self._sources: dict[str, dict[str, Any]] = {}
        self._syntaxes: dict[tuple[ReasoningFormat | None, CallFormat | None], Syntax] = {}

    @staticmethod
    @cache
    def builtin() -> "Catalog":
        files = {path.name: path.read_text(encoding="utf-8") for path in GRAMMARS.glob(f"*{FORMAT_SUFFIX}")}
        return Catalog()._with(files, check_samples=False)  # the tests do, and `serve` starts sooner

    def extended(self, files: Mapping[str, str]) -> "Catalog":
        """This catalog and an operator's files, given by path. A file replaces a format of the same name."""
        return self._with(files, check_samples=True) if files else self

    def syntax(self, reasoning: ReasoningFormat | None, calls: CallFormat | None) -> Syntax:
        if (reasoning, calls) not in self._syntaxes:
            self._syntaxes[reasoning, calls] = Syntax(reasoning, calls)
        return self._syntaxes[reasoning, calls]

    def recognise(self, text: str) -> tuple[ReasoningFormat | None, CallFormat | None]:
        """The formats whose markers show in a rendered prompt or a raw output."""
        best = max(self.formats.values(), key=lambda candidate: _evidence(candidate, text), default=None)
        if best is None or not _evidence(best, text)[0]:
            best = None
        with_block = [candidate for candidate in self.formats.values() if _shows_reasoning(candidate.reasoning, text)]
        if not with_block:
            return (best.reasoning, best.calls) if best else (None, None)
        if best and best in with_block:
            return best.reasoning, best.calls
        # Many families share these markers, so take the format that claims the least.
        plainest = min(with_block, key=lambda candidate: candidate.calls is not None)
        return plainest.reasoning, best.calls if best else None

    def _with(self, files: Mapping[str, str], check_samples: bool) -> "Catalog":
        catalog = Catalog()
        catalog.formats, catalog._sources = dict(self.formats), dict(self._sources)
        added = [catalog._add(*file, check_samples) for file in _parents_first(files)]
        replaced = [(self.formats[new.name], new) for new in added if new.name in self.formats]
        catalog.reasoning_names = _named(
            self.reasoning_names,
            {new.name: new.reasoning for new in added if new.reasoning},
            {old.reasoning: new.reasoning for old, new in replaced if old.reasoning and new.reasoning},
        )
        catalog.tool_names = _named(
            self.tool_names,
            {new.name: new.calls for new in added if new.calls},
            {old.calls: new.calls for old, new in replaced if old.calls and new.calls},
        )
        return catalog

    def _add(self, path: str, text: str, own: dict[str, Any], check_sample: bool) -> Format:
        name, file = _name_of(path), Table(path, text, own)
        if not re.fullmatch(r"[a-z][a-z0-9_.-]*", name) or name in _RESERVED:
            raise file.error("", f"`{name}` cannot name a format; name the file like my_model{FORMAT_SUFFIX}")
        if "version" not in file:
            raise file.error("version", "is missing; begin the file with `version = 1`")
        parent = file.get("extends", str, None)
        if parent is not None and parent not in self.formats:
            raise file.error("extends", f"names no format that loads before it; {nearest(parent, self.formats)}")
        source = inherit(self._sources[parent], own) if parent else own
        new = read_format(name, Table(path, text, _without_names(source, own)))
        if parent and not any(key in own for key in _SHARED_KEYS):
            # A half that the file leaves alone is its parent's, names and all.
            new = replace(new, **{half: getattr(self.formats[parent], half) for half in _halves_left(own)})
        if check_sample and new.sample and (fault := _sample_fault(new)):
            raise file.error("sample", fault)
        self.formats[name], self._sources[name] = new, source
        return new


def _halves_left(own: dict[str, Any]) -> list[str]:
    return [half for half in ("reasoning", "calls") if half not in own]


def _without_names(source: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return source | {half: inherit(source[half], {}) for half in _halves_left(own) if half in source}


def _name_of(path: str) -> str:
    return PurePath(path).name.lower().removesuffix(FORMAT_SUFFIX)


def _parents_first(files: Mapping[str, str]) -> Iterable[tuple[str, str, dict[str, Any]]]:
    waiting = {path: parse_toml(path, files[path]) for path in sorted(files, key=_name_of)}
    names = {path: _name_of(path) for path in waiting}
    while waiting:
        unloaded = {names[path] for path in waiting}
        ready = (path for path, own in waiting.items() if str(own.get("extends")) not in unloaded - {names[path]})
        path = next(ready, next(iter(waiting)))  # in a cycle, the first reports its parent as unknown
        yield path, files[path], waiting.pop(path)


def _named(known: Mapping[str, P], added: Mapping[str, P], replaced: Mapping[P, P]) -> dict[str, P]:
    """Where engines use one name for several formats, it means the first, unless another has it as its own."""
    names = {name: replaced.get(part, part) for name, part in known.items()}
    for part in added.values():
        for spelling in sorted(part.spellings - set(part.aliases)):
            names.setdefault(spelling, part)
    for part in added.values():
        for alias in part.aliases:
            names.setdefault(alias, part)
    for file_name, part in added.items():
        names.setdefault(file_name, part)
    return names | {part.name: part for part in added.values()}


def _sample_fault(new: Format) -> str | None:
    tools = [Tool(word) for word in set(re.findall(r"[\w.-]+", new.sample))]
    opened = new.reasoning and new.reasoning.closer in new.sample and new.reasoning.opener.strip() not in new.sample
    parser = Parser(Syntax(new.reasoning, new.calls), Start.INSIDE if opened else Start.BEFORE, tools)
    events = parser.feed(new.sample) + parser.finish(cut=False)
    wanted = Call if new.calls else Reasoning
    if parser.malformed or not any(isinstance(event, wanted) for event in events):
        return f"does not parse as {'a call' if new.calls else 'reasoning'} under this file; it gives {events}"
    return None


def _shows_reasoning(reasoning: ReasoningFormat | None, text: str) -> bool:
    if reasoning is None:
        return False
    answer = reasoning.framing.answer
    closes_only_reasoning = answer is None or reasoning.closer not in answer.closers
    return reasoning.opener.strip() in text or (closes_only_reasoning and reasoning.closer in text)


def _evidence(candidate: Format, text: str) -> tuple[int, int]:
    """How many of a format's tokens the text holds, then how few it lacks."""
    marks = sum(mark in text for mark in candidate.prompt_marks)
    if candidate.calls is None or not (marks or any(opener in text for opener in _own_openers(candidate.calls))):
        return marks, 0
    tokens = _tokens(candidate.calls)
    found = sum(token in text for token in tokens)
    return marks + max(found, 1), found - len(tokens)


def _own_openers(calls: CallFormat) -> list[str]:
    layouts = [layout for layout in calls.layouts if not layout.unmarked and any(form.in_tag for form in layout.forms)]
    return [opener for layout in layouts for opener in layout.openers[:1] if len(opener) >= _TELLING]


def _tokens(calls: CallFormat) -> set[str]:
    layout = calls.layouts[0]
    form = layout.forms[0]
    templates = [layout.opening, layout.closing, form.head, form.tail]
    tokens = {token for template in templates for token in template.tokens}
    if calls.pair:
        tokens.update(calls.pair.head.tokens, calls.pair.tail.tokens)
    if form.codec is Codec.OBJECT:
        tokens.add(f'{{"{calls.name_key}"')
    return {token for token in tokens if len(token) >= _TELLING}
