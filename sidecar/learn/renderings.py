"""Has the engine render the turns, and the prompts that show how thinking is switched."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from sidecar.jsonio import Json
from sidecar.learn import turns
from sidecar.learn.markup import closers_like, last_marker
from sidecar.learn.turns import ANSWER, CALL, QUESTION, TEXT, THOUGHT, TOOLS, TURNS, CallId, SampleTurn

Render = Callable[[Json], Awaitable[str | None]]
"""The prompt that a chat request becomes; None if the engine refuses it."""

EFFORTS = ("none", "low", "medium", "high")
SWITCH_WORDS = {"role": "system", "on": "/think", "off": "/no_think"}
_LONGEST_TAIL = 16_384  # characters after the question; a template that prints more has put something else there
# vLLM 0.35 may turn a text into this, and Kimi K2's template prints it beside calls.
_LIST_OF_PARTS = "[{'type': 'text'"
_ASKING: Json = {"role": "user", "content": QUESTION}


@dataclass(frozen=True)
class Renderings:
    """Texts are what follows the user's question, with thinking on, except that the `modes` and `efforts` are whole."""

    modes: Mapping[str, str] = field(default_factory=dict)
    """A prompt by thinking mode: "unasked", "on", "off". One that was refused is missing."""
    efforts: Mapping[str, str] = field(default_factory=dict)
    """The same by effort. Asked for only where the modes do not differ."""
    prompt: str | None = None
    """With tools."""
    whole_prompt: str = ""
    finished: Mapping[SampleTurn, str] = field(default_factory=dict)
    call_id: CallId = turns.plain_id
    between_turns: str = ""
    """From the end of an answer to the user's next words."""
    after_result: str | None = None
    """The prompt that follows a tool's result."""
    switched_off_by_words: str | None = None
    """A prompt whose system message has `SWITCH_WORDS["off"]`."""
    closer_in_history: str = ""
    """A marker at which the template cuts the reasoning from an earlier answer."""

    @property
    def thinking_prompt(self) -> str:
        return self.efforts.get("high") or self.modes.get("on") or self.modes["unasked"]


def tail(rendering: str) -> str:
    return rendering.rpartition(QUESTION)[2]


async def collect(render: Render, on: Json, off: Json) -> Renderings:
    """`on` and `off` are the template's arguments that switch thinking."""
    arguments = {"unasked": {}, "on": on, "off": off}
    fields: Json = {}
    modes = await _prompts(render, arguments, fields)
    if not modes:  # some templates fail without tools
        fields = {"tools": TOOLS}
        modes = await _prompts(render, arguments, fields)
    if "unasked" not in modes:
        return Renderings()
    thinking = on if "on" in modes else {}
    efforts: dict[str, str] = {}
    if modes.get("on") == modes.get("off"):
        efforts = await _prompts(render, {effort: {"reasoning_effort": effort} for effort in EFFORTS}, fields)
    if "high" in efforts:
        thinking = {**thinking, "reasoning_effort": "high"}

    chat = _Chat(render, thinking)
    if not await chat.settle():
        return Renderings(modes, efforts)
    finished, between_turns, after_result, switched_off = await asyncio.gather(
        chat.finished_turns(), chat.between_turns(), chat.after_result(), chat.switched_off_by_words()
    )
    shows_thought = any(THOUGHT in text for text in finished.values())
    return Renderings(
        modes=modes,
        efforts=efforts,
        prompt=tail(chat.prompt),
        whole_prompt=chat.prompt,
        finished=finished,
        call_id=chat.call_id,
        between_turns=between_turns,
        after_result=after_result,
        switched_off_by_words=switched_off,
        closer_in_history="" if shows_thought else await chat.closer_in_history(),
    )


async def _prompts(render: Render, arguments: Mapping[str, Json], fields: Json) -> dict[str, str]:
    texts = await asyncio.gather(*(_rendered(render, [_ASKING], each, fields) for each in arguments.values()))
    return {key: text for key, text in zip(arguments, texts, strict=True) if text is not None}


async def _rendered(render: Render, messages: list[Json], arguments: Json, fields: Json) -> str | None:
    request = {"messages": messages, **fields}
    if arguments:
        request["chat_template_kwargs"] = arguments
    text = await render(request)
    if text is None or QUESTION not in text or len(tail(text)) > _LONGEST_TAIL:
        return None
    return text


class _Chat:
    """Renders conversations that begin with the question. `settle` comes first, and finds what the engine takes."""

    def __init__(self, render: Render, arguments: Json) -> None:
        self.prompt = ""
        self.call_id: CallId = turns.plain_id
        self._render = render
        self._arguments = arguments
        self._tools: Json = {"tools": TOOLS}
        self._has_text_beside_calls = True
        self._as_finished: Json = {"add_generation_prompt": False}

    async def settle(self) -> bool:
        """False if not even the prompt can be rendered."""
        prompt = await self._whole([_ASKING])
        if prompt is None:
            self._tools = {}
            prompt = await self._whole([_ASKING])
        if prompt is None:
            return False
        self.prompt = prompt
        call = await self._finished(CALL)
        if call is None and await self._finished(ANSWER) is None:
            self._as_finished = {}  # SGLang 1.0.1 refuses the field where it has an encoder in place of a template
            call = await self._finished(CALL)
        self._has_text_beside_calls = _LIST_OF_PARTS not in (call or "")
        if call is not None and turns.FIRST_TOOL not in call and turns.plain_id(turns.FIRST_TOOL, 0) in call:
            self.call_id = turns.naming_id
        return True

    async def finished_turns(self) -> dict[SampleTurn, str]:
        texts = await asyncio.gather(*map(self._finished, TURNS))
        return {turn: text for turn, text in zip(TURNS, texts, strict=True) if text is not None}

    async def between_turns(self) -> str:
        text = await self._followed(ANSWER.message())
        return text.partition(TEXT)[2].partition(turns.NEXT_QUESTION)[0]

    async def after_result(self) -> str | None:
        call_id = self.call_id(turns.FIRST_TOOL, 0)
        result = {"role": "tool", "tool_call_id": call_id, "name": turns.FIRST_TOOL, "content": turns.RESULT}
        text = await self._whole([_ASKING, CALL.message(self.call_id), result])
        if text is None or turns.RESULT not in text:
            return None
        return text.rpartition(turns.RESULT)[2]

    async def switched_off_by_words(self) -> str | None:
        text = await self._whole([{"role": SWITCH_WORDS["role"], "content": SWITCH_WORDS["off"]}, _ASKING])
        return None if text is None else tail(text)

    async def closer_in_history(self) -> str:
        for closer in closers_like(last_marker(self.prompt)):
            text = await self._followed({"role": "assistant", "content": THOUGHT + closer + TEXT})
            if TEXT in text and THOUGHT not in text:
                return closer
        return ""

    async def _followed(self, message: Json) -> str:
        return await self._whole([_ASKING, message, {"role": "user", "content": turns.NEXT_QUESTION}]) or ""

    async def _finished(self, turn: SampleTurn) -> str | None:
        message = turn.message(self.call_id)
        if turn.calls and not self._has_text_beside_calls:
            message["content"] = None
        text = await self._whole([_ASKING, message], self._as_finished)
        return None if text is None else tail(text)

    async def _whole(self, messages: list[Json], fields: Json | None = None) -> str | None:
        return await _rendered(self._render, messages, self._arguments, self._tools | (fields or {}))
