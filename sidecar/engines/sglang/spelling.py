"""How a request is written for SGLang."""

from collections.abc import Mapping

from sidecar.body import Body
from sidecar.engines.spelling import Spelling
from sidecar.jsonio import Json, as_object

_LIFT_GATE = "__sglang_reasoning_in_grammar"  # a private parameter, so it is sent only on an operator's word


class SGLangSpelling(Spelling):
    def prompt_members(self, chat: Body) -> Json:
        members = super().prompt_members(chat)
        members.pop("add_generation_prompt", None)  # 1.0.1 ignores it in a chat, but obeys it there
        return members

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

    def brings_prompt(self, body: Body) -> bool:
        return body.raw("input_ids") is not None

    def own_budget(self, body: Body) -> tuple[str, int] | None:
        tokens = as_object(body.get("custom_params")).get("thinking_budget")
        if not isinstance(tokens, int):
            return None
        return "custom_params.thinking_budget", tokens

    def set_budget(self, body: Body, tokens: int) -> None:
        body.merge("custom_params", {"thinking_budget": tokens})

    def set_messages_thinking(self, body: Body, mode: str) -> None:
        if not self._engine.switches_messages_thinking:
            body.remove("thinking")
            return
        asked = body.get("thinking", dict) or {}
        if mode == "off":
            body.set("thinking", {"type": "disabled"})
        elif asked.get("type") not in ("enabled", "adaptive"):
            body.set("thinking", {"type": "enabled" if mode == "on" else "adaptive"})
