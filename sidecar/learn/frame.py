"""Derives the markup around a turn's reasoning and its answer, and the marker at which the model stops."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sidecar.formats import ReasoningFormat
from sidecar.learn import markup
from sidecar.learn.renderings import Renderings, tail
from sidecar.learn.turns import ANSWER, CALL, FIRST_TEXT, TEXT, TEXT_AND_CALL, THOUGHT, SampleTurn

_LONGEST_OPENING = 16  # pieces


class ReasoningMarkers(NamedTuple):
    """The markers of the reasoning."""

    opener: str
    closer: str


@dataclass(frozen=True)
class Frame:
    """The answer has markers of its own exactly if `answer_openers` has any."""

    block: ReasoningMarkers | None = None
    joiner: str = ""
    """What begins each block after the first, where a turn is a row of messages. The prompt ends with it."""
    answer_openers: tuple[str, ...] = ()
    answer_closers: tuple[str, ...] = ()
    answer_end: str = ""
    answer_always: bool = False
    ending: str = ""
    """What ends an answer and is not written out: the stop token, and anything after it."""


def continues_the_prompt(renderings: Renderings) -> bool:
    """Whether a finished turn is what follows the prompt, but for a marker or a phrase that opens the reasoning."""
    only_in_prompt, _ = markup.after_shared(renderings.prompt or "", renderings.finished[ANSWER])
    return len(markup.visible(only_in_prompt)) <= _LONGEST_OPENING


def continuations(renderings: Renderings) -> dict[SampleTurn, str]:
    """What each turn adds to the prompt, with its ending but without any prompt that the template puts after it."""
    prompt = renderings.prompt or ""
    next_prompt = "".join(markup.pieces(prompt.lstrip())[1:])  # less what ends the user's turn, and may end ours
    added = {}
    for turn, text in renderings.finished.items():
        only_in_prompt, text = markup.after_shared(prompt, text)
        before, thought, after = text.partition(THOUGHT)
        closer = only_in_prompt.strip()
        if thought and closer and not before.strip() and after.lstrip().startswith(closer):
            # The prompt has closed the block, so the model goes on from there.
            text = after.lstrip().removeprefix(closer)
        if len(markup.visible(next_prompt)) > 1:
            text = text.rstrip().removesuffix(next_prompt.strip())
        added[turn] = text
    return added


def derive_frame(renderings: Renderings, added: Mapping[SampleTurn, str], shipped: Iterable[ReasoningFormat]) -> Frame:
    """`added` holds the answer's text. The `shipped` formats can name the closer of a block that is never rendered."""
    prompt = renderings.prompt or ""
    block = _shown_block(prompt, added) or _implied_block(renderings, added, shipped)
    frame = Frame(block, _joiner(prompt, added, block))
    opener = _before_text(added[ANSWER], frame)
    after_text = added[ANSWER].partition(TEXT)[2].strip()
    if not opener:
        return replace(frame, joiner="", ending=after_text)

    stop = markup.last_marker(after_text) or after_text
    closing = after_text.removesuffix(stop).strip()
    closer = markup.first_unit(closing) or closing
    closers = [closer, stop] if not closer else [closer]
    if block and frame.joiner:
        closers.insert(0, block.closer)  # it ends any message that another follows
    openers = [opener]
    if TEXT in added.get(TEXT_AND_CALL, ""):
        openers.append(_before_text(added[TEXT_AND_CALL], frame))
    return replace(
        frame,
        answer_openers=_distinct(openers, but=block.opener.strip() if block else ""),
        answer_closers=_distinct(closers) or (opener,),
        answer_end=closing.removeprefix(closer).strip(),
        answer_always=after_reasoning(added.get(CALL, ""), frame).startswith(opener),
        ending=stop,
    )


def after_reasoning(text: str, frame: Frame) -> str:
    """An output from the first markup that follows its reasoning block, which may be empty or missing."""
    text = text.lstrip()
    if frame.block:
        before, thought, after = text.partition(THOUGHT)
        rest = after if thought else before.removeprefix(frame.block.opener.strip())
        if thought or rest.lstrip().startswith(frame.block.closer):
            text = rest.lstrip().removeprefix(frame.block.closer)
    return text.lstrip().removeprefix(frame.joiner).lstrip()


def _before_text(output: str, frame: Frame) -> str:
    return after_reasoning(output, frame).partition(TEXT)[0].strip()


def _distinct(markers: Iterable[str], but: str = "") -> tuple[str, ...]:
    return tuple(marker for marker in dict.fromkeys(markers) if marker and marker != but)


def _around_thought(added: Mapping[SampleTurn, str]) -> tuple[str, str] | None:
    """What stands before the reasoning and after it. Some templates keep it only beside calls."""
    for turn in (ANSWER, CALL):
        before, thought, after = added.get(turn, "").partition(THOUGHT)
        if thought:
            return before, after.partition(TEXT)[0]
    # Where the engine does not pass the reasoning on, a template may still put the text beside a call in its block.
    before, text, after = added.get(TEXT_AND_CALL, "").partition(TEXT)
    before_answer = added[ANSWER].partition(TEXT)[0].strip()
    if text and before_answer and before.strip() not in ("", before_answer) and FIRST_TEXT in after:
        return before, after
    return None


def _shown_block(prompt: str, added: Mapping[SampleTurn, str]) -> ReasoningMarkers | None:
    around = _around_thought(added)
    if around is None:
        return None
    before, after = around
    closer = markup.first_unit(after)
    if not closer and THOUGHT in added[ANSWER]:  # a phrase, or signs of no known shape
        beside_call = added.get(CALL, "").partition(THOUGHT)[2]
        closer = markup.shared_start(after.lstrip(), beside_call.lstrip()).strip() or after.strip()
    opener = before.strip() or _opener_in_prompt(prompt, closer)
    if not opener or not closer:
        return None
    if before.endswith("\n") and not markup.last_marker(opener):
        opener += "\n"  # all that ends a word
    return ReasoningMarkers(opener, closer)


def _opener_in_prompt(prompt: str, closer: str) -> str:
    """As many pieces as the closer has, or else the prompt's last line."""
    if markup.last_marker(prompt):
        count = len(markup.pieces(closer)) if markup.first_unit(closer) else 1
        return "".join(markup.pieces(prompt.rstrip())[-count:])
    return prompt.rstrip().rpartition("\n")[2].strip()


def _implied_block(
    renderings: Renderings, added: Mapping[SampleTurn, str], shipped: Iterable[ReasoningFormat]
) -> ReasoningMarkers | None:
    """The markers of a block that the template leaves empty, or opens in the prompt and drops from a finished turn.

    To take a prompt for open when it is not would turn every answer into reasoning, so that needs the most evidence.
    """
    prompt = renderings.prompt or ""
    last = markup.last_marker(prompt)
    is_dropped = any(markup.after_shared(prompt, text)[0].strip() == last for text in renderings.finished.values())

    for markers in _empty_blocks(renderings, added):
        if len(markers) == 2:
            return ReasoningMarkers(*markers)
        if len(markers) == 1 and last and (is_dropped or markers[0] in markup.closers_like(last)):
            return ReasoningMarkers(last, markers[0])
    if renderings.closer_in_history:
        return ReasoningMarkers(last, renderings.closer_in_history)
    if not last or not is_dropped:
        return None
    named_in_instructions = [closer for closer in markup.closers_like(last) if closer in renderings.whole_prompt]
    usual = [each.closer for each in shipped if each.opener.strip() == last]
    return next((ReasoningMarkers(last, closer) for closer in (*named_in_instructions, *usual)), None)


def _empty_blocks(renderings: Renderings, added: Mapping[SampleTurn, str]) -> Iterator[list[str]]:
    """The markers that a prompt gains when thinking is off, and those that every finished turn begins with."""
    prompt = renderings.prompt or ""
    on = tail(renderings.thinking_prompt)
    pairs = [(on, tail(other)) for other in (*renderings.modes.values(), *renderings.efforts.values())]
    pairs.append((prompt, renderings.switched_off_by_words or prompt))
    gains = []
    for thinks, does_not in pairs:
        lost, gained = markup.after_shared(thinks, does_not)
        if lost.strip() in ("", markup.last_marker(prompt)):
            gains.append(gained)
    before_answer = added[ANSWER].partition(TEXT)[0].strip()
    if added.get(CALL, "").lstrip().startswith(before_answer):
        gains.append(before_answer)
    for gained in gains:
        markers = markup.visible(gained.removesuffix(_header(prompt)))
        if all(map(markup.is_marker, markers)):
            yield markers


def _header(prompt: str) -> str:
    """A marker and a role's name, if the prompt ends so. Where a turn is a row of messages, each begins with it."""
    ending = markup.pieces(prompt)[-2:]
    if len(ending) == 2 and markup.is_marker(ending[0]) and ending[1].isidentifier():
        return "".join(ending)
    return ""


def _joiner(prompt: str, added: Mapping[SampleTurn, str], block: ReasoningMarkers | None) -> str:
    if block is None:
        return ""
    around = _around_thought(added)
    if around is None:
        return _header(prompt)
    following = around[1].lstrip().removeprefix(block.closer).lstrip()
    endings = (end for _, end in markup.splits(prompt.rstrip()) if following.startswith(end))
    return max(endings, key=len)
