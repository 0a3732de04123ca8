"""SGLang, as 1.0.1 behaves and as the source of 0.5.9 reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from sidecar.body import Body
from sidecar.engines.base import Engine
from sidecar.engines.releases import before_one, sglang_efforts

# A private parameter, so it is sent only on an operator's word, and only to releases that were seen to read it.
_LIFT_GATE = "__sglang_reasoning_in_grammar"
_RELEASES_THAT_LIFT = ("1.0.1",)


@dataclass(frozen=True, eq=False)
class SGLang(Engine):
    kind: ClassVar[str] = "sglang"
    title: ClassVar[str] = "SGLang"
    constraint_fields: ClassVar[tuple[str, ...]] = ("regex", "ebnf")
    reads_require_reasoning: ClassVar[bool] = True
    appends_continuation: ClassVar[bool] = True
    gives_raw_text: ClassVar[bool] = True
    gates_adaptive: ClassVar[bool] = False
    history_reasoning: ClassVar[str | None] = "reasoning_content"
    validates_schemas: ClassVar[bool] = True
    budget_flags: ClassVar[str] = "--enable-strict-thinking"
    tag_flags: ClassVar[str] = "--grammar-backend xgrammar"

    strict_thinking: bool = False

    @property
    def efforts(self) -> tuple[str, ...]:
        return sglang_efforts(self.version)

    @property
    def lifts_gate(self) -> bool:
        return self.version is not None and self.version.partition(".post")[0] in _RELEASES_THAT_LIFT

    @property
    def forces_calls(self) -> bool:
        return self.takes_tags or self.parses_tools is False or before_one(self.version)

    @property
    def takes_token_ids(self) -> bool:
        return not before_one(self.version)

    @property
    def has_budget(self) -> bool:
        return self.strict_thinking and bool(self.parses_reasoning)

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        for name, value in fields.items():
            if name == "spaces_between_special_tokens":  # its chat route reads this among the template arguments
                body.merge("chat_template_kwargs", {name: value})
            else:
                body.set(name, value)
        return ()

    def skip_reasoning_parser(self, body: Body) -> None:
        body.set("separate_reasoning", False)

    def lift_gate(self, body: Body) -> None:
        body.merge("custom_params", {_LIFT_GATE: True})

    def set_budget(self, body: Body, tokens: int) -> None:
        body.merge("custom_params", {"thinking_budget": tokens})

    def set_messages_thinking(self, body: Body, mode: str, *, kwargs: bool) -> bool:
        # This route ignores template arguments. With no reasoning parser it also ignores `disabled`,
        # and answers every other type with a 400.
        if self.parses_reasoning is False:
            body.remove("thinking")
            return False
        asked = body.get("thinking", dict) or {}
        if mode == "off":
            body.set("thinking", {"type": "disabled"})
        elif asked.get("type") not in ("enabled", "adaptive"):
            body.set("thinking", {"type": "enabled" if mode == "on" else "adaptive"})
        return True
