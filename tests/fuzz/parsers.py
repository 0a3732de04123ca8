"""Every shipped format's parser, with mends on, on spoiled replies."""

import json
import re
from random import Random
from typing import NamedTuple

from sidecar.formats import Mend, Start, Tool
from tests.formats.invariants import SENTINEL, TOOLS, fragments
from tests.formats.support import CATALOG, parse, syntax_of
from tests.formats.wire import WRITERS
from tests.fuzz.campaign import Case
from tests.fuzz.mutation import spoiled_text

_TOKEN = re.compile(r"<[^<>]*>|\[[A-Z_/]+\]|\w+|\s+|.")
_WORDS = (SENTINEL, SENTINEL, "\n", "\n\n", " ", "words here", "null", "True", "1e999", "\\u", "```", "```json\n")
_STARTS = tuple(Start)


class Setup(NamedTuple):
    format: str
    start: Start
    piece_length: int
    cut: bool
    incremental: bool


class Material(NamedTuple):
    replies: list[str]
    words: list[str]
    tools: tuple[Tool, ...]


def _material(name: str) -> Material:
    syntax, sample = syntax_of(name), CATALOG.formats[name].sample
    replies = [sample] if sample else []
    words = [*_WORDS, *syntax.markers_and_strays, *syntax.control_tokens, *_TOKEN.findall(sample)]
    if name in WRITERS:
        replies += fragments(name)[:2]
        words += fragments(name)[2:]
    if syntax.reasoning:
        replies.append(f"{syntax.reasoning.opener}Hm{SENTINEL}.{syntax.reasoning.closer}Yes{SENTINEL}.")
    sampled = [Tool(word) for word in re.findall(r"[a-z]+_[a-z_]+", sample)]
    tools = {tool.name: tool for tool in (*sampled, *TOOLS) if tool in TOOLS or not _is_in(tool.name, syntax.markers)}
    return Material(replies, words, tuple(tools.values()))


def _is_in(word: str, markers: tuple[str, ...]) -> bool:
    return any(word in marker for marker in markers)


def _sentinels_in_markers(text: str, markers: tuple[str, ...]) -> int:
    """A marker with one character too many is misspelt, and goes as a whole."""
    misspelt = {marker[:at] + SENTINEL + marker[at:] for marker in markers for at in range(1, len(marker))}
    return sum(text.count(marker) for marker in misspelt)


class Parsers:
    def __init__(self) -> None:
        self._materials = {name: _material(name) for name in sorted(CATALOG.formats)}
        self._names = list(self._materials)

    def case(self, chance: Random) -> Case:
        name = chance.choice(self._names)
        replies, words, _ = self._materials[name]
        if chance.random() < 0.3:
            text = "".join(chance.choices(words, k=chance.randint(1, 8)))
        else:
            text = chance.choice(replies)
        for _ in range(chance.randint(0, 3)):
            text = spoiled_text(text, words, chance)
        at = chance.randint(0, len(text))
        if chance.random() < 0.5:
            text = text[:at] + SENTINEL + text[at:]
        most = 4 if chance.random() < 0.1 else len(text) + 1  # many short pieces cost far more than a few
        length = chance.randint(1, most)
        return Case(Setup(name, chance.choice(_STARTS), length, chance.random() < 0.2, chance.random() < 0.3), text)

    def check(self, case: Case) -> str:
        (name, start, length, cut, incremental), text = case
        tools = self._materials[name].tools
        whole = parse(name, text, start, tools, cut)
        pieces = [text[at : at + length] for at in range(0, len(text), length)]
        split = parse(name, pieces, start, tools, cut, incremental=incremental)
        if not incremental:
            assert split == whole, f"split: {split}, whole: {whole}"
        elif not (cut or whole.malformed or split.malformed or Mend.REPEAT in whole.mended):
            # Otherwise the whole reading takes back a call or a key, which a stream has sent by then.
            assert (split.reasoning, split.content, split.calls) == (whole.reasoning, whole.content, whole.calls), (
                f"streamed: {split}, whole: {whole}"
            )
        for _, arguments in whole.written:
            assert isinstance(json.loads(arguments, parse_int=str), dict), arguments
        assert cut or not whole.cut_off
        if whole.cut_off:
            return "cut off"
        kept = whole.reasoning + whole.content + "".join(tool + arguments for tool, arguments in whole.written)
        assert kept.count(SENTINEL) <= text.count(SENTINEL), f"text was doubled: {whole}"
        if whole.written:
            return "mended call" if whole.mended else "call"
        in_markers = _sentinels_in_markers(text, syntax_of(name).frame_markers) if Mend.MARKUP in whole.mended else 0
        assert kept.count(SENTINEL) >= text.count(SENTINEL) - in_markers, f"text was lost: {whole}"
        return "malformed call" if whole.malformed else "text"
