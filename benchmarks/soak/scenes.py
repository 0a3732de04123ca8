"""What the model does in one turn, and what the client must get of it.

A scene travels in the turn's user message. Its name is in its reasoning, its answer and its call, so that crossed
replies cannot pass.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import cycle, islice

from benchmarks.load.script import WORDS

TOOL = "get_weather"
STOP = "Observation:"
# A loop needs 128 rounds, and the sidecar looks for one only now and then. It must look once more before the end.
_LOOP = [" Wait, let me check the forecast once more, since I may have misread it."] * 360
_ORDER = re.compile(r"@@ (\w+) (\d+) (\w+) (\d+) @@")


class Plot(StrEnum):
    ANSWER = "answer"
    CALL = "call"
    SLIP = "slip"  # a call that can be mended
    BAD_CALL = "bad_call"  # one that has to be written again
    MISSING_CALL = "missing_call"  # a required one
    EMPTY_ANSWER = "empty_answer"
    LOOP = "loop"
    STOP = "stop"  # the client's stop string, in the reasoning and again in the answer


@dataclass
class Heard:
    """A reply of any API, streamed or whole, put together."""

    reasoning: str = ""
    content: str = ""
    calls: list[tuple[str, dict]] = field(default_factory=list)
    call_id: str | None = None
    finish: str | None = None
    """In the API's own words."""
    output_tokens: int = 0
    error: bool = False
    is_consistent: bool = True
    """Its events agree with one another."""
    response: dict | None = field(default=None, repr=False)
    """The final object of a Responses reply."""


@dataclass(frozen=True)
class Scene:
    plot: Plot
    words: int
    conversation: str
    turn: int

    @classmethod
    def found_in(cls, text: str) -> "Scene | None":
        found = _ORDER.search(text)
        return found and cls(Plot(found[1]), int(found[2]), found[3], int(found[4]))

    @property
    def name(self) -> str:
        return f"{self.conversation}.{self.turn}"

    @property
    def question(self) -> str:
        notes = f"Notes on {self.name}. " * self.words  # a kilobyte or two, to fill the store
        return f"{notes}Weather in Paris? @@ {self.plot} {self.words} {self.conversation} {self.turn} @@"

    @property
    def ends_in_call(self) -> bool:
        return self.plot in (Plot.CALL, Plot.SLIP, Plot.BAD_CALL, Plot.MISSING_CALL)

    @property
    def needs_second(self) -> bool:
        return self.plot not in (Plot.ANSWER, Plot.CALL, Plot.SLIP)

    def first_generation(self) -> list[str]:
        thought, answer = self._prose("Thinking"), self._prose("Answering")
        reply = [*thought, "</think>", *answer]
        match self.plot:
            case Plot.ANSWER:
                return reply
            case Plot.CALL:
                return [*reply, *self._call()]
            case Plot.SLIP:
                return [*reply, *self._call(name="getWeather", ending='",}')]
            case Plot.BAD_CALL:
                return [*reply, *self._call(ending='" "days" ]')]
            case Plot.MISSING_CALL | Plot.EMPTY_ANSWER:
                return thought
            case Plot.LOOP:
                return [*thought, *_LOOP]
            case Plot.STOP:
                return [*thought, f" {STOP}", " none.", "</think>", *answer, STOP[:4], STOP[4:], *answer]

    def second_generation(self) -> list[str]:
        """What the model writes when its reasoning has been closed for it, or switched off."""
        return self._call() if self.ends_in_call else self._prose("Answering")

    def is_whole_in(self, heard: Heard, is_watched: bool) -> bool:
        calls = [(TOOL, {"city": self.name})] if self.ends_in_call else []
        if self.plot is Plot.LOOP and is_watched:  # it must have been cut early, but where is the sidecar's choice
            thought = "".join(self._prose("Thinking"))
            has_reasoning = len(thought) < len(heard.reasoning) < len(self._reasoning())
        else:
            has_reasoning = heard.reasoning == self._reasoning()
        has_the_rest = (heard.content, heard.calls) == (self._content(), calls) and heard.output_tokens > 0
        return self.begins_with(heard) and has_reasoning and has_the_rest

    def begins_with(self, heard: Heard) -> bool:
        """Whether all that arrived of a reply that was cut short is right."""
        return (
            heard.is_consistent
            and self._reasoning().startswith(heard.reasoning)
            and self._content().startswith(heard.content)
        )

    def may_have_begun_with(self, heard: Heard) -> bool:
        """For a reply whose engine died. What the sidecar held back then goes out as the model wrote it."""
        written = "".join(self.first_generation()).partition("</think>")[2]
        return (
            heard.is_consistent
            and self._reasoning().startswith(heard.reasoning)
            and (self._content().startswith(heard.content) or written.startswith(heard.content))
        )

    def _reasoning(self) -> str:
        return "".join(self.first_generation()).partition("</think>")[0]

    def _content(self) -> str:
        return "" if self.plot is Plot.MISSING_CALL else "".join(self._prose("Answering"))

    def _prose(self, verb: str) -> list[str]:
        return [verb, f" {self.name}", *islice(cycle(WORDS), self.words // 2), "."]

    def _call(self, name: str = TOOL, ending: str = '"}') -> list[str]:
        opening = ["<|tool_calls_section_begin|>", "<|tool_call_begin|>", f"functions.{name}:0"]
        arguments = ["<|tool_call_argument_begin|>", '{"city": "', self.name, ending]
        return [*opening, *arguments, "<|tool_call_end|>", "<|tool_calls_section_end|>"]
