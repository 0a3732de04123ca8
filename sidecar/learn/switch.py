"""Derives how thinking is switched, whether the model thinks unasked, and who opens the block."""

from typing import Literal

from sidecar.formats import ReasoningFormat
from sidecar.jsonio import Json
from sidecar.learn.frame import ReasoningMarkers
from sidecar.learn.markup import ends_with
from sidecar.learn.renderings import SWITCH_WORDS, Renderings, tail
from sidecar.learn.turns import THOUGHT

_State = Literal["prompt", "closed", "output"]
"""Of the block at a prompt's end, in the words of `starts_after_tool`: open, closed, or left to the model."""

# A model that always opens its own block looks like one that never does. So a block is read, and never demanded.
_WITHOUT_A_SWITCH: dict[_State, str] = {"prompt": "always", "closed": "never", "output": "adaptive"}


def thinking_facts(renderings: Renderings, block: ReasoningMarkers, shipped: ReasoningFormat | None) -> Json:
    """As keys of a format's `[reasoning]` table. `shipped` is the format that it extends."""
    if shipped and shipped.thinking_switch == "none" and shipped.framing.answer:
        return {}  # an effort changes its prompt, and switches nothing
    prompts = _Prompts(renderings, block)
    obeys_words = prompts.obeys_words()
    facts = prompts.by_arguments() or prompts.by_effort()
    if facts is None and obeys_words:
        facts = {"thinking_switch": "kwargs", "native_thinking": "on"}
    elif facts is None:
        facts = {"thinking_switch": "none", "native_thinking": _WITHOUT_A_SWITCH[prompts.usual]}

    facts["reasoning_starts"] = "prompt" if prompts.usual == "prompt" else "output"
    if renderings.after_result is not None:
        after_tool = prompts.state(renderings.after_result)
        if after_tool != prompts.usual or (shipped and shipped.starts_after_tool):
            facts["starts_after_tool"] = after_tool
    if obeys_words:
        facts["prompt_switch"] = SWITCH_WORDS
    return facts


class _Prompts:
    def __init__(self, renderings: Renderings, block: ReasoningMarkers) -> None:
        self._renderings = renderings
        self._block = block
        prompt = renderings.prompt or ""
        thinks_after_it = any(text.startswith(prompt) and THOUGHT in text for text in renderings.finished.values())
        self._closer_ends_any_message = thinks_after_it and ends_with(prompt, block.closer)
        with_tools, without = self.state(prompt), self.state(renderings.thinking_prompt)
        self.usual: _State = with_tools if with_tools == without else "output"

    def state(self, prompt: str) -> _State:
        if ends_with(prompt, self._block.opener):
            return "prompt"
        if ends_with(prompt, self._block.closer) and not self._closer_ends_any_message:
            return "closed"
        return "output"

    def obeys_words(self) -> bool:
        prompt = self._renderings.switched_off_by_words
        return prompt is not None and self.state(prompt) == "closed" and self.usual != "closed"

    def by_arguments(self) -> Json | None:
        on, off = self._renderings.modes.get("on"), self._renderings.modes.get("off")
        if on is None or off is None or not self._is_switch(on, off):
            return None
        return {"thinking_switch": "kwargs", "native_thinking": self._unasked(on, off) or "adaptive"}

    def by_effort(self) -> Json | None:
        """A template that refuses the effort `none` may still think only when it is given another."""
        efforts = self._renderings.efforts
        on, off = efforts.get("high"), efforts.get("none", self._renderings.modes["unasked"])
        if on is None or not self._is_switch(on, off) or ("none" not in efforts and tail(on) == tail(off)):
            return None
        usual = "adaptive" if self.usual == "prompt" else "on"
        return {"thinking_switch": "effort", "native_thinking": self._unasked(on, off) or usual, "efforts": [*efforts]}

    def _is_switch(self, on: str, off: str) -> bool:
        return on != off and self.state(off) != "prompt"

    def _unasked(self, on: str, off: str) -> str | None:
        unasked = self._renderings.modes["unasked"]
        if unasked == on or self.state(unasked) == "prompt":
            return "on"
        if unasked == off or self.state(unasked) == "closed":
            return "off"
        return None
