"""Finds out how an engine's template writes a reasoning block, so that the sidecar can close one in the same way."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from sidecar.formats import Catalog, Padding
from sidecar.jsonio import Json
from sidecar.learn import Render
from sidecar.learn.markup import first_unit, last_marker

Tokenize = Callable[[str], Awaitable[list[int]]]

_QUESTION, _THOUGHT, _ANSWER = "Question", "Pondering", "Verdict"
_COMMONEST = ("<think>", "</think>")  # some templates cut a turn at this closer, and never write it


@dataclass(frozen=True, slots=True)
class ReasoningBlock:
    """What a template shows of the block that one closer ends. The defaults are for a template that cannot be asked."""

    padding: Padding | None = None
    closer_token: int | None = None
    """The closer's id, where it is one token."""
    keeps_field: bool = True
    """Whether the reasoning field of the last turn reaches the prompt."""
    opener_in_text: str | None = None
    """What opens a block in that turn's text; empty if the template opens it. None if such a block is lost."""


async def probe_blocks(
    render: Render, tokenize: Tokenize, thinking: Json, off_prompt: str
) -> Mapping[str, ReasoningBlock]:
    """By closer. `thinking` holds the template's arguments that switch it on. Nothing is generated."""

    async def last_turn(members: Json) -> str:
        messages = [{"role": "user", "content": _QUESTION}, {"role": "assistant", **members}]
        prompt = await render({"messages": messages, "chat_template_kwargs": thinking}) or ""
        return prompt.rpartition(_QUESTION)[2].partition(_ANSWER)[0]

    with_field = await last_turn({"content": _ANSWER, "reasoning": _THOUGHT, "reasoning_content": _THOUGHT})
    if not with_field:
        return {}
    blocks = {}
    for closer, opener in _markers_in(with_field, off_prompt).items():
        with_text = await last_turn({"content": opener + _THOUGHT + closer + _ANSWER})
        tokens = await tokenize(closer)
        blocks[closer] = ReasoningBlock(
            padding=_around_thought(with_field, closer) or _in_empty_block(off_prompt, opener, closer),
            closer_token=tokens[0] if len(tokens) == 1 else None,
            keeps_field=_THOUGHT in with_field,
            opener_in_text=_opener_in_text(with_text, opener, closer),
        )
    return blocks


def _markers_in(turn: str, prompt: str) -> dict[str, str]:
    """The opener for each closer that may be this template's."""
    markers = {_COMMONEST[1]: _COMMONEST[0]}
    before, thought, after = turn.partition(_THOUGHT)
    if thought and first_unit(after) and last_marker(before):
        markers[first_unit(after)] = last_marker(before)
    for known in Catalog.builtin().reasoning_names.values():
        if known.opener.strip() in turn + prompt:
            markers[known.closer] = known.opener
    return markers


def _around_thought(turn: str, closer: str) -> Padding | None:
    found = re.search(rf"(\s*){_THOUGHT}(\s*){re.escape(closer)}(\s*)", turn)
    return Padding(*found.groups()) if found else None


def _in_empty_block(prompt: str, opener: str, closer: str) -> Padding | None:
    """With thinking off, a prompt may end in an empty block. Only one with a line break at each end tells anything."""
    found = re.search(rf"{re.escape(opener)}(\n)(\n){re.escape(closer)}(\s*)\Z", prompt)
    return Padding(*found.groups()) if found else None


def _opener_in_text(turn: str, opener: str, closer: str) -> str | None:
    before, thought, _ = turn.partition(_THOUGHT)
    if not thought or closer in before:
        return None
    is_opened_twice = before.count(opener.strip()) > 1
    return "" if is_opened_twice else opener
