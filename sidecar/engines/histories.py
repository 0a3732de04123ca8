"""Finds out which histories an engine's template takes, by having it render a small one of each shape.

A sample is spelled with a letter for each message. Every text in it is a word of its own, to be looked for in the
prompt: a template takes a shape if it renders the sample and loses no word that it keeps in an ordinary history.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import compress

from sidecar import jsonio
from sidecar.engines.release import SEVEN_EFFORTS
from sidecar.jsonio import Json
from sidecar.learn import Render


class Shape(StrEnum):
    SYSTEM = auto()
    DEVELOPER = auto()
    LATER_DEVELOPER = auto()
    SECOND_SYSTEM = auto()
    LATE_SYSTEM = auto()
    SYSTEM_ALONE = auto()
    NO_USER = auto()
    ASSISTANT_FIRST = auto()
    TWO_USERS = auto()
    TWO_ASSISTANTS = auto()
    USER_AFTER_RESULT = auto()
    STRAY_RESULT = auto()
    PARALLEL_CALLS = auto()
    RESULT_ORDER = auto()
    THINKING_PART = auto()
    NO_REASONING = auto()
    OBJECT_ARGUMENTS = auto()
    BROKEN_ARGUMENTS = auto()
    CALL = auto()
    RESULT = auto()
    CONTINUATION = auto()
    REFERENCE = auto()
    NO_DESCRIPTION = auto()
    NO_PARAMETERS = auto()


class TurnKind(StrEnum):
    """Where a turn of the assistant's stands. Templates show or drop its reasoning by this."""

    OPEN_CALL = auto()
    INTERRUPTED_CALL = auto()
    """The user has spoken since, but the assistant has given no answer."""
    EARLIER_CALL = auto()
    ANSWER = auto()
    ANSWER_WITHOUT_TOOLS = auto()


@dataclass(frozen=True, slots=True)
class Histories:
    """A shape that is in neither set could not be judged."""

    taken: frozenset[Shape] = frozenset()
    unfit: frozenset[Shape] = frozenset()
    """The template refuses these, loses their text, or pairs a result with the wrong call."""
    moves_system: bool = False
    """It takes a late system message, but to the top of the prompt, where it spoils the prefix cache."""
    efforts: tuple[str, ...] = ()
    """The efforts that it takes, `none` among them; empty if it refuses none."""
    before_text_of_calls: str = ""
    """What it writes before the text of a turn with calls, if it does not show that turn's reasoning field."""
    shows_reasoning: frozenset[TurnKind] = frozenset()
    """The turns whose reasoning field was seen to reach the prompt, with thinking on."""
    refused_parts: frozenset[str] = frozenset()
    """The types of the pictures, audio and video that the engine says the model cannot take."""
    known_parts: frozenset[str] = frozenset()
    """The only types of content part that the engine reads; empty if it may read any."""

    @property
    def can_continue(self) -> bool:
        """Whether the model can be asked to go on with an unfinished turn."""
        return Shape.CONTINUATION not in self.unfit


# S system, D developer, U user, A assistant, C a call, P two calls, R the next result, X a result of no call,
# O a call whose arguments are an object, B one whose arguments are cut.
_SAMPLES: Mapping[Shape, tuple[str, ...]] = {
    Shape.SYSTEM: ("SUCR",),
    Shape.DEVELOPER: ("DUCR",),
    Shape.LATER_DEVELOPER: ("DDUADUCR", "SDUCRD"),
    Shape.SECOND_SYSTEM: ("SSUCR",),
    Shape.LATE_SYSTEM: ("SUSASUCRSCRS",),
    Shape.SYSTEM_ALONE: ("S",),
    Shape.NO_USER: ("SCR",),
    Shape.ASSISTANT_FIRST: ("SAUCR",),
    Shape.TWO_USERS: ("UUAUU",),
    Shape.TWO_ASSISTANTS: ("UAAUACR",),
    Shape.USER_AFTER_RESULT: ("UCRU",),
    Shape.STRAY_RESULT: ("UXAUCRX",),
    Shape.PARALLEL_CALLS: ("UPRR",),
    Shape.OBJECT_ARGUMENTS: ("UOR",),
    Shape.BROKEN_ARGUMENTS: ("UBR",),
}
_SECOND_IS = {
    TurnKind.OPEN_CALL: "UCR",
    TurnKind.INTERRUPTED_CALL: "UCRU",
    TurnKind.EARLIER_CALL: "UCRAU",
    TurnKind.ANSWER: "UAU",
    TurnKind.ANSWER_WITHOUT_TOOLS: "UAU",
}
_ORDINARY, _ORDINARY_WITHOUT_CALLS = "UAUCR", "UAU"
_NEED_NO_CALLS = (
    *(Shape.SYSTEM, Shape.DEVELOPER, Shape.LATER_DEVELOPER, Shape.SECOND_SYSTEM, Shape.LATE_SYSTEM),
    *(Shape.SYSTEM_ALONE, Shape.ASSISTANT_FIRST, Shape.TWO_USERS, Shape.TWO_ASSISTANTS, Shape.CONTINUATION),
)
_ROLES = {"S": "system", "D": "developer", "U": "user", "A": "assistant"}
_ORDINARY_LETTERS = {"P": "C", "O": "C", "B": "C", "X": "R"}
_AS_TEXT = {"C": Shape.CALL, "R": Shape.RESULT}
_THOUGHT = "Pondering"
_REASONING = {"reasoning": _THOUGHT, "reasoning_content": _THOUGHT}
_ENDING = 10  # characters, enough to tell whether a prompt opens the assistant's turn
_OPENING = 80  # characters, more than any marker that opens reasoning
_AT_ONCE = 4
_TOOL_NAME = "look_up"
_FIELD = "inner_field"
_TEXT: Json = {"type": "string", "description": "Probe"}
_OBJECT: Json = {"type": "object", "description": "Probe", "properties": {_FIELD: _TEXT}, "required": [_FIELD]}


def _function(key: Json, **beside: Json) -> Json:
    parameters = {"type": "object", "properties": {"key": key}, "required": ["key"], **beside}
    return {"name": _TOOL_NAME, "description": "Probe", "parameters": parameters}


_FUNCTION = _function(_TEXT)
_OMITTED = {Shape.NO_DESCRIPTION: "description", Shape.NO_PARAMETERS: "parameters"}


class _Sample:
    def __init__(self, letters: str) -> None:
        self.messages: list[Json] = []
        self.words: dict[str, str] = {}
        """Each word, in order, and the letter of its message."""
        self._unanswered: list[str] = []
        for letter in letters:
            self.messages.append(self._message(letter))

    def _message(self, letter: str) -> Json:
        if letter in _ROLES:
            return {"role": _ROLES[letter], "content": self._word(letter)}
        if letter in "RX":
            call_id = self._unanswered.pop(0) if letter == "R" else "gone00000"
            return {"role": "tool", "tool_call_id": call_id, "content": self._word(letter)}
        calls = [self._call(letter) for _ in range(2 if letter == "P" else 1)]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    def _call(self, letter: str) -> Json:
        call_id = f"call{len(self.words):05}"  # Mistral's templates want nine letters or digits
        self._unanswered.append(call_id)
        value = {"key": self._word(letter)}
        text = jsonio.dumps(value).decode()
        arguments = {"O": value, "B": text.removesuffix('"}')}.get(letter, text)
        return {"id": call_id, "type": "function", "function": {"name": _TOOL_NAME, "arguments": arguments}}

    def _word(self, letter: str) -> str:
        word = f"Word{len(self.words):02}"
        self.words[word] = _ORDINARY_LETTERS.get(letter, letter)
        return word

    def lost_in(self, prompt: str) -> set[str]:
        """The letters of the messages whose text is missing."""
        return {letter for word, letter in self.words.items() if word not in prompt}

    def ending_of(self, prompt: str) -> str:
        return prompt.rpartition(list(self.words)[-1])[2][-_ENDING:]


class _Examination:
    """Set by `begin`: whether the template renders calls at all, and what it does with an ordinary history."""

    def __init__(self, render: Render) -> None:
        self._render_chat = render
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self.has_calls = True
        self._needs_reasoning = False
        self._always_lost: set[str] = set()
        self._as_text: set[str] = set()
        self._endings: tuple[str, ...] = ()
        self.moves_system = False

    async def begin(self) -> bool:
        """False if not even an ordinary history is rendered."""
        if not await self._render_ordinary():
            self.has_calls = self._needs_reasoning = True  # K2 Horizon refuses a turn with no reasoning field
            if not await self._render_ordinary():
                return False
        await self._try_as_text()
        return True

    async def _try_as_text(self) -> None:
        """Where calls or results are refused or lost, but not as text, every later sample has them as text."""
        had_calls, sample = self.has_calls, _Sample(_ORDINARY)
        lost = self._always_lost & set(_AS_TEXT)
        if had_calls and not lost:
            return
        self.has_calls = True
        if had_calls:
            attempts = [lost]
        else:
            *earlier, result = sample.messages
            only_wants_a_name = await self._render([*earlier, result | {"name": _TOOL_NAME}]) is not None
            attempts = [] if only_wants_a_name else [{"C"}, {"C", "R"}]
        for letters in attempts:
            self._as_text = letters
            prompt = await self._render(sample.messages)
            if prompt is not None and not sample.lost_in(prompt):
                self._always_lost -= letters
                self._endings += (sample.ending_of(prompt),)
                return
        self.has_calls, self._as_text = had_calls, set()

    async def _render_ordinary(self) -> bool:
        with_calls, without_calls = _Sample(_ORDINARY), _Sample(_ORDINARY_WITHOUT_CALLS)
        prompt = await self._render(with_calls.messages)
        self.has_calls = prompt is not None
        plain_prompt = await self._render(without_calls.messages)
        if plain_prompt is None or "U" in without_calls.lost_in(plain_prompt):
            return False
        for sample, rendered in ((with_calls, prompt), (without_calls, plain_prompt)):
            if rendered is not None:
                self._always_lost |= sample.lost_in(rendered)
                self._endings += (sample.ending_of(rendered),)
        return True

    async def takes(self, shape: Shape) -> bool | None:
        if shape is Shape.NO_REASONING:
            return not self._needs_reasoning
        if not self.has_calls and shape not in _NEED_NO_CALLS:
            return None
        if shape in _AS_TEXT.values():
            return shape not in map(_AS_TEXT.get, self._as_text)
        if shape in _OMITTED:
            function = {name: value for name, value in _FUNCTION.items() if name != _OMITTED[shape]}
            return await self._offering(function) is not None
        if shape is Shape.REFERENCE:
            return await self._follows_references()
        if shape is Shape.CONTINUATION:
            return await self._continues()
        if shape is Shape.RESULT_ORDER:
            return await self._pairs_by_id()
        if shape is Shape.THINKING_PART:
            return await self._reads_thinking_parts()
        for letters in _SAMPLES[shape]:
            if not await self._keeps(shape, letters if self.has_calls else letters.replace("CR", "")):
                return False
        return True

    async def still_renders(self) -> bool:
        return await self._render(_Sample("U").messages) is not None

    async def efforts(self) -> tuple[str, ...]:
        verdicts = await asyncio.gather(*map(self._takes_effort, SEVEN_EFFORTS))
        taken = tuple(effort for effort, is_taken in zip(SEVEN_EFFORTS, verdicts, strict=True) if is_taken)
        return () if taken == SEVEN_EFFORTS else taken

    async def before_text_of_calls(self) -> str:
        if not self.has_calls or self._as_text:
            return ""
        user, turn, result = _Sample("UCR").messages
        in_field = await self._render([user, turn | _REASONING, result])
        if in_field is None or _THOUGHT in in_field:
            return ""
        in_text = await self._render([user, turn | {"content": _THOUGHT}, result]) or ""
        return in_text.rpartition(_THOUGHT)[0][-_OPENING:]

    async def shows_reasoning(self, kind: TurnKind, thinking: Json) -> bool:
        user, turn, *later = _Sample(_SECOND_IS[kind]).messages
        messages = [user, turn | _REASONING, *later]
        with_tools = kind is not TurnKind.ANSWER_WITHOUT_TOOLS
        return _THOUGHT in (await self._render(messages, with_tools=with_tools, chat_template_kwargs=thinking) or "")

    async def _keeps(self, shape: Shape, letters: str) -> bool:
        sample = _Sample(letters)
        prompt = await self._render(sample.messages)
        if prompt is None or sample.lost_in(prompt) - self._always_lost:
            return False
        if shape is Shape.LATE_SYSTEM:
            places = [prompt.index(word) for word, letter in sample.words.items() if letter in "SU"]
            self.moves_system = places[1:] != sorted(places[1:])
        ends_with_instructions = len(letters) > 1 and letters[-1] in "SD"
        return not ends_with_instructions or prompt.endswith(self._endings)

    async def _pairs_by_id(self) -> bool:
        """If exchanging the ids of two results changes nothing, the model can only pair them by their order."""
        if self._as_text:
            return False
        messages = _Sample("UPRR").messages
        *earlier, first, second = messages
        exchanged = [first | {"tool_call_id": second["tool_call_id"]}, second | {"tool_call_id": first["tool_call_id"]}]
        in_order, out_of_order = await self._render(messages), await self._render([*earlier, *exchanged])
        return out_of_order is not None and out_of_order != in_order

    async def _reads_thinking_parts(self) -> bool:
        """Whether reasoning as a content part comes out as it does from the field, wherever that is shown."""
        user, turn, result = _Sample("UCR").messages
        in_field = await self._render([user, turn | _REASONING, result])
        for part in ({"type": "thinking", "thinking": _THOUGHT}, {"type": "reasoning", "text": _THOUGHT}):
            in_part = await self._render([user, turn | {"content": [part]}, result])
            if in_part is None or (_THOUGHT in (in_field or "") and in_part != in_field):
                return False
        return True

    async def _follows_references(self) -> bool:
        """Whether an object's fields are shown behind a `$ref`, if they are when it is written in place."""
        referring = _function({"$ref": "#/$defs/Inner", "description": "Probe"}, **{"$defs": {"Inner": _OBJECT}})
        behind = await self._offering(referring)
        if behind is not None and _FIELD in behind:
            return True
        in_place = await self._offering(_function(_OBJECT))
        return in_place is None or (behind is not None and _FIELD not in in_place)

    async def _offering(self, function: Json) -> str | None:
        return await self._render(_Sample("U").messages, tools=[{"type": "function", "function": function}])

    async def _continues(self) -> bool:
        """vLLM needs `add_generation_prompt: false` beside the member, and SGLang's tokenize route refuses that."""
        messages = _Sample("UA").messages
        for beside in ({"add_generation_prompt": False}, {}):
            if await self._render(messages, continue_final_message=True, **beside) is not None:
                return True
        return False

    async def _takes_effort(self, effort: str) -> bool:
        arguments: Json = {"reasoning_effort": effort}  # vLLM's /tokenize has no member for it
        if effort == "none":
            arguments |= {"thinking": False, "enable_thinking": False}
        return await self._render(_Sample("U").messages, chat_template_kwargs=arguments) is not None

    async def _render(self, messages: list[Json], *, with_tools: bool = True, **members: object) -> str | None:
        messages = [_written_as_text(message, self._as_text) for message in messages]
        if self._needs_reasoning:
            messages = [_with_reasoning(message) for message in messages]
        chat: Json = {"messages": messages, **members}
        if self.has_calls and with_tools:
            chat.setdefault("tools", [{"type": "function", "function": _FUNCTION}])
        async with self._turns:
            # Asked twice, since a busy engine's error looks like a refusal, and a verdict stands until the next probe.
            return await self._render_chat(chat) or await self._render_chat(chat)


def _written_as_text(message: Json, letters: set[str]) -> Json:
    if "C" in letters and "tool_calls" in message:
        written = {name: value for name, value in message.items() if name != "tool_calls"}
        return written | {"content": message["content"] or jsonio.dumps(message["tool_calls"]).decode()}
    if "R" in letters and message["role"] == "tool":
        return {"role": "user", "content": message["content"]}
    return message


def _with_reasoning(message: Json) -> Json:
    if message["role"] != "assistant":
        return message
    return {"reasoning": "", "reasoning_content": "", **message}


async def probe_histories(render: Render, thinking: Json | None = None) -> Histories:
    """`thinking` holds the template's arguments that switch it on.

    Nothing is generated. The engine may log the samples that its template refuses.
    """
    examination = _Examination(render)
    if not await examination.begin():
        return Histories()
    verdicts = dict(zip(Shape, await asyncio.gather(*map(examination.takes, Shape)), strict=True))
    efforts = await examination.efforts()
    before_text_of_calls = await examination.before_text_of_calls()
    shown = await asyncio.gather(*(examination.shows_reasoning(kind, thinking or {}) for kind in TurnKind))
    if not await examination.still_renders():
        return Histories()  # the engine fell ill on the way, so its refusals prove nothing
    return Histories(
        taken=frozenset(shape for shape, verdict in verdicts.items() if verdict is True),
        unfit=frozenset(shape for shape, verdict in verdicts.items() if verdict is False),
        moves_system=examination.moves_system,
        efforts=efforts,
        before_text_of_calls=before_text_of_calls,
        shows_reasoning=frozenset(compress(TurnKind, shown)),
    )
