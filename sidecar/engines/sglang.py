"""SGLang, as 1.0.1 behaves and as the source of 0.5.9 reads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sidecar.body import Body
from sidecar.engines.base import THINKING_KWARGS, Engine, thinking_kwargs
from sidecar.jsonio import Json

if TYPE_CHECKING:
    from sidecar.engines.client import Client

# A private parameter, so it is sent only on an operator's word, and only to releases that were seen to read it.
_LIFT_GATE = "__sglang_reasoning_in_grammar"
_RELEASES_THAT_LIFT = ("1.0.1",)
_LONGEST_ENDING = 4  # further back, the tokens may be the message's own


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
        return ("low", "medium", "high") if _before_one(self.version) else ()

    @property
    def lifts_gate(self) -> bool:
        return self.version is not None and self.version.partition(".post")[0] in _RELEASES_THAT_LIFT

    @property
    def forces_calls(self) -> bool:
        return self.takes_tags or self.parses_tools is False or _before_one(self.version)

    @property
    def takes_token_ids(self) -> bool:
        return not _before_one(self.version)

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


async def probe(client: "Client") -> SGLang:
    """SGLang names its flags, so nothing has to be generated."""
    server = await client.get("/server_info") or await client.get("/get_server_info") or {}
    model = await client.get("/model_info") or await client.get("/get_model_info") or {}
    info = {**server, **model}  # 0.5.9 names its parsers only in /server_info, beside its API key: keep none of it
    version = _text(info.get("version"))
    defaults = info.get("default_chat_template_kwargs")
    switches = {key: defaults[key] for key in THINKING_KWARGS if key in defaults} if isinstance(defaults, dict) else {}
    parses_reasoning = bool(info["reasoning_parser"]) if "reasoning_parser" in info else None
    path = _text(info.get("model_path"))
    return SGLang(
        version=version,
        roots={name: path or root for name, root in client.roots.items()},
        context_length=client.context_length,
        parses_reasoning=parses_reasoning,
        parses_tools=bool(info["tool_call_parser"]) if "tool_call_parser" in info else None,
        reasoning_parser=_text(info.get("reasoning_parser")),
        tool_parser=_text(info.get("tool_call_parser")),
        gate=parses_reasoning,
        # The xgrammar that 0.5.9 pins, 0.1.27, lacks the optional and bounded parts that our tags are made of.
        takes_tags=info.get("grammar_backend") in (None, "xgrammar") and not _before_one(version),
        own_thinking_default=bool(switches),
        template_defaults=switches,
        prompts=await client.prompts(render),
        endings=await _endings(client),
        strict_thinking=bool(info.get("enable_strict_thinking")),
    )


async def render(client: "Client", request: Json) -> str | None:
    """The prompt that a chat request becomes."""
    tokens = (await client.post("/v1/tokenize", request)).json.get("tokens")
    return await detokenize(client, tokens) if tokens else None


async def detokenize(client: "Client", tokens: list[int]) -> str | None:
    reply = await client.post("/v1/detokenize", {"tokens": tokens, "skip_special_tokens": False})
    return _text(reply.json.get("text"))


async def _endings(client: "Client") -> dict[tuple[int, ...], str]:
    chats = (client.greeting({"chat_template_kwargs": thinking_kwargs(mode)}) for mode in ("on", "off"))
    on, off = [(await client.post("/v1/tokenize", chat)).json.get("tokens") for chat in chats]
    if isinstance(on, list) and isinstance(off, list):
        for length in range(1, _LONGEST_ENDING + 1):
            if on[-length:] != off[-length:]:
                return {tuple(on[-length:]): "on", tuple(off[-length:]): "off"}
    return {}


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def _before_one(version: str | None) -> bool:
    return bool(version and re.match(r"0\.[1-9]", version))  # a build from source calls itself 0.0.0
