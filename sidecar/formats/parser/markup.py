"""What a format's markup is made of, so that it can be known for markup even when the model gets it wrong."""

import re
from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

from sidecar.formats.parser.cursor import markers_of
from sidecar.formats.spec.model import AnswerBlock, CallForm, CallFormat, Codec, Layout, ReasoningFormat
from sidecar.formats.spec.template import Field, Template

_IN_TAG = r"""[\w /|｜▁:.,=!$@"'\[\]-]"""
TAG = re.compile(rf"<(?! ){_IN_TAG}{{1,81}}>|\[/?[A-Z_]{{3,30}}\]")
_TAG_OR_START = re.compile(rf"{TAG.pattern}|<[^<>]{{4,80}}\Z")
WORD = re.compile(r"\w+")
_MARKER = re.compile(r"<[^<>]{2,}>|\[/?[A-Z_]+\]|<[^<>]{4,}\Z")
_ATTRIBUTE = r"""\w{1,20}=["'][\w .:/$@-]{0,64}["']"""
_ALIKE = 0.8  # of the characters of two words or markers
_OPENING_TAG = re.compile(r"<[^<>\s{}]+>|\[/?[A-Z_]+\]")
_FRAME_TAG = re.compile(r"<[^<>\s]{3,}>|\[/?[A-Z_ ]{3,}\]|◁[^▷\s]{3,}▷")
_FRAME_PIECE = re.compile(rf"{_FRAME_TAG.pattern}|[\w=]+")
_OBJECT = CallForm(Template(), Codec.OBJECT, Template(), in_tag=False)
_OBJECTS = Layout(Template(), (_OBJECT,), Template((",",)), Template(), unmarked=True, at_start=True, is_slip=True)
_LIST_OF_OBJECTS = replace(_OBJECTS, opening=Template(("[",)), closing=Template(("]",)))


class CallMarkup:
    """The markers, words and signs in the templates of one format's calls."""

    def __init__(self, calls: CallFormat) -> None:
        layouts = [layout for layout in (*calls.layouts, *calls.slips) if not (layout.is_slip and layout.unmarked)]
        tokens = {token for layout in layouts for template in _templates(calls, layout) for token in template.tokens}
        markers = {marker for token in tokens for marker in _MARKER.findall(token)}
        self.markers = tuple(_longest_first(markers | set(calls.framing.control_tokens)))
        self._has_exact_marker = markers_of(*self.markers).whole
        self.words = frozenset(word for token in tokens for word in WORD.findall(token))
        starts = (_MARKER.match(opener) for layout in layouts if not layout.unmarked for opener in layout.openers)
        self.openers = tuple(dict.fromkeys(start[0] for start in starts if start))
        ends = (template for layout in layouts for template in (layout.closing, *(form.tail for form in layout.forms)))
        self.closers = tuple({token for end in ends for token in end.tokens if _MARKER.search(token)})

        signs = {sign for token in tokens for sign in WORD.sub("", token)} - {"{"} | set(",;}\"'")
        enders = calls.framing.answer.enders if calls.framing.answer else ()
        namespaces = (token for token in calls.framing.control_tokens if not token.startswith("<"))
        pieces = [r"\s+", *map(re.escape, (*enders, *namespaces)), TAG.pattern, _ATTRIBUTE]
        pieces += [re.escape(token) for token in _longest_first(tokens) if token[0] != '"' and not token[-1].isalnum()]
        if calls.id_template is None:
            ends_of_ids = (token for step, token in calls.layouts[0].forms[0].head.followed if step == Field("id"))
            pieces += [rf"\w{{1,64}}(?={re.escape(token)})" for token in ends_of_ids]
        pieces.append(f"[{re.escape(''.join(sorted(signs)))}]")
        self._pieces = re.compile(f"(?:{'|'.join(pieces)})*+").match

    def length_of_markup(self, text: str) -> int:
        """How much of a text's beginning is tags of any kind, and the format's words and signs in any order."""
        end = 0
        while True:
            pieces = self._pieces(text, end)
            assert pieces is not None
            word = WORD.match(text, pieces.end())
            if word is None or not (word[0] in self.words or _is_like_any(word[0], self.words)):
                return pieces.end()
            end = word.end()

    def is_marker(self, tag: str) -> bool:
        """Whether it is one of the format's, or nearly so."""
        return tag.startswith(self.markers) or _is_like_any(tag, self.markers)

    def has_marker(self, text: str) -> bool:
        return bool(self._has_exact_marker(text)) or any(map(self.is_marker, _TAG_OR_START.findall(text)))


class FrameMarkup:
    """The markers and words that stand around a format's reasoning and its answer. Either is called a piece."""

    def __init__(self, reasoning: ReasoningFormat | None, answer: AnswerBlock | None) -> None:
        opener = reasoning.opener.strip() if reasoning else ""
        closers = reasoning.closers if reasoning else ()
        self.closers = tuple(filter(_FRAME_TAG.fullmatch, closers))  # a phrase may stand in any answer
        others = list(self.closers)
        if answer and reasoning:
            others += [*closers, *answer.enders, *(each.render() for each in answer.openers if not each.fields)]
        opening = _FRAME_PIECE.findall(opener) if _FRAME_TAG.search(opener) else [opener]
        rows = [opening, *map(_FRAME_PIECE.findall, others)] if opener else []
        pieces = {piece for row in rows for piece in row}
        self.markers = tuple(_longest_first({piece for piece in pieces if piece == opener or _FRAME_TAG.match(piece)}))
        self.words = tuple(_longest_first(pieces.difference(self.markers)))
        self.neighbours = frozenset(pair for row in rows for pair in pairwise(row))
        self._after_words = {second for first, second in self.neighbours if first in self.words}
        of_answer = {piece for text in others if text not in closers for piece in _FRAME_PIECE.findall(text)}
        if answer:  # its opener and its joiner may be among the reasoning's closers too
            of_answer.update(_FRAME_PIECE.findall(answer.joiner + answer.openers[0].source))
        self._of_reasoning = set(opening) - of_answer
        self._of_both = set(opening) & of_answer

    def marker_meant(self, tag: str) -> str | None:
        """The marker that has one character more or less."""
        meant = (marker for marker in self.markers if tag in _shortened(marker) or marker in _shortened(tag))
        return next(meant, None)

    def opens_reasoning(self, pieces: Iterable[str]) -> bool:
        """The last piece that belongs to one kind of block decides."""
        decisive = [piece for piece in pieces if piece not in self._of_both]
        return bool(decisive) and decisive[-1] in self._of_reasoning

    def follows_word(self, marker: str) -> bool:
        return marker in self._after_words


def _shortened(text: str) -> set[str]:
    return {text[:at] + text[at + 1 :] for at in range(1, len(text) - 1) if text[at] != "/"}


@lru_cache(maxsize=64)
def markup_of(calls: CallFormat) -> CallMarkup:
    return CallMarkup(calls)


def _templates(calls: CallFormat, layout: Layout) -> list[Template]:
    templates = [layout.opening, layout.separator, layout.closing]
    templates += [template for form in layout.forms for template in (form.head, form.tail)]
    if pair := layout.pair or calls.pair:
        templates += [pair.head, pair.tail]
    return templates


def _longest_first(texts: set[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))


def _is_like_any(text: str, known: tuple[str, ...] | frozenset[str]) -> bool:
    matcher = SequenceMatcher(b=text, autojunk=False)
    for candidate in known:
        matcher.set_seq1(candidate)
        if matcher.real_quick_ratio() >= _ALIKE and matcher.quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE:
            return True
    return False


@lru_cache(maxsize=64)
def unmarked_layouts(calls: CallFormat) -> tuple[Layout, ...]:
    """The format's own calls without their opener, and plain JSON objects. They need an offered tool's name."""
    layout = calls.layouts[0]
    usual = layout.forms[0]
    if not layout.unmarked and layout.opening.source.endswith("[") and layout.closing.opener.startswith("]"):
        return replace(_LIST_OF_OBJECTS, forms=layout.forms), _OBJECTS
    opener = _OPENING_TAG.match(usual.head.source)
    if opener and not layout.opening.steps:
        head = Template.parse(usual.head.source[opener.end() :])
        if head.opener:
            return replace(_OBJECTS, forms=(replace(usual, head=head),)), _OBJECTS
    return (_OBJECTS,)


@lru_cache(maxsize=64)
def fenced_layouts(calls: CallFormat) -> tuple[Layout, ...]:
    """What a code fence may hold."""
    own = (replace(layout, is_slip=layout.unmarked) for layout in calls.layouts)
    return *own, *unmarked_layouts(calls), _LIST_OF_OBJECTS


@lru_cache(maxsize=64)
def offered_only(calls: CallFormat) -> tuple[Layout, ...]:
    """The format's own layouts, for a place where no call belongs."""
    return tuple(replace(layout, is_slip=True) for layout in calls.layouts)
