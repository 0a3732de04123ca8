"""The facts that a probe can learn, and the behaviour assumed of a frontend that it does not recognise."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

from msgspec import Raw

from sidecar.body import Body
from sidecar.engines.blocks import Block
from sidecar.engines.errors import Refusal
from sidecar.engines.histories import Histories
from sidecar.jsonio import Json
from sidecar.learn.result import Learned

THINKING_KWARGS = ("thinking", "enable_thinking", "thinking_mode")
REASONING_FIELDS = ("reasoning_content", "reasoning")
PROBE_TEXT = "Hello there"


def thinking_kwargs(mode: str, *, with_mode_word: bool = True) -> Json:
    """A thinking mode in the spelling of every chat template; see `Engine.takes_mode_word`."""
    if mode == "adaptive":
        return {"thinking_mode": "adaptive"} if with_mode_word else {}
    on = mode == "on"
    switches: Json = {"thinking": on, "enable_thinking": on}
    if with_mode_word:
        switches["thinking_mode"] = "enabled" if on else "disabled"
    return switches


def stop_strings(stop: object) -> tuple[str, ...]:
    """The strings in a request's `stop`, which is one or a list."""
    words = stop if isinstance(stop, list) else [stop]
    return tuple([word for word in words if isinstance(word, str) and word])


@dataclass(frozen=True)
class Quirks:
    """What an engine does differently for one format."""

    efforts: tuple[str, ...] = ()
    """The only efforts that it takes; empty for those of the format."""
    takes_whole_effort: bool = False
    """An effort may be a whole number, among the template's arguments."""
    prints_arguments: bool = False
    """The prompt states `response_format` and `tool_choice`, which the template's arguments can stand in for."""
    prints_response_format: bool = False
    """The prompt states `response_format`, and nothing can stand in for it."""
    renders_continued_reasoning: bool = False
    """A continued message keeps its reasoning field, though the engine otherwise `appends_continuation`."""
    gate_needs_effort: bool = False
    parsers_need_each_other: bool = False
    """Either of its two parsers, run alone, loses what the other would have taken."""
    offers_own_tag: bool = False
    """Its tool parser accepts any call to an offered tool, as an alternative to the request's grammar."""


@dataclass(frozen=True, eq=False)
class Engine:
    """A fact is None where the probe could not tell. The methods write one engine's spelling into a request."""

    kind: ClassVar[str] = "unknown"
    title: ClassVar[str] = "an unknown frontend"
    constraint_fields: ClassVar[tuple[str, ...]] = ("regex", "ebnf", "structured_outputs")
    """The fields besides `response_format` in which it reads a grammar."""
    reads_require_reasoning: ClassVar[bool] = False
    gives_raw_text: ClassVar[bool] = False
    """Whether a request can go round its parsers."""
    appends_continuation: ClassVar[bool] = False
    """Whether a continued message is pasted after the generation prompt, rather than rendered as a turn."""
    gates_adaptive: ClassVar[bool] = True
    """Whether the gate is armed when a model is left to choose whether to think."""
    history_reasoning: ClassVar[str | None] = None
    """The field in which every release reads an earlier turn's reasoning."""
    validates_schemas: ClassVar[bool] = False
    """Whether it refuses a tool whose schema is not valid in draft 2020-12."""
    budgets_everywhere: ClassVar[bool] = False
    """Whether its thinking budget also works on /v1/responses and /v1/messages."""
    streams_token_ids: ClassVar[bool] = False
    health_may_generate: ClassVar[bool] = True
    """Whether its `/health` may cost it a token."""
    budget_flags: ClassVar[str] = ""
    """What it needs, besides a reasoning parser, to enforce a thinking budget."""
    tag_flags: ClassVar[str] = ""
    """What selects the grammar backend that takes structural tags."""
    reads_message_tools: ClassVar[bool] = False
    """Whether tools declared inside a system message count as offered."""
    quirks: ClassVar[Mapping[str, Quirks]] = {}
    """By the name of the format."""
    extra_roles: ClassVar[Mapping[str, tuple[str, ...]]] = dict.fromkeys(
        ("deepseek_v4", "deepseek_v41"), ("latest_reminder",)
    )
    """By the name of the format, the roles that its renderer reads besides chat's own."""
    unread_settings: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """By route, the settings for which it has no member there."""
    unplanned_routes: ClassVar[tuple[str, ...]] = ()
    """Where it generates from a body that the sidecar does not read."""
    messages_efforts: ClassVar[tuple[str, ...]] = ("low", "medium", "high", "xhigh", "max")
    """The values of `output_config.effort` that it accepts on /v1/messages."""
    implies_responses_effort: ClassVar[bool] = False
    """Whether on /v1/responses a `reasoning` object with no effort stands for `medium`."""

    version: str | None = None
    roots: Mapping[str, str] = field(default_factory=dict)
    """Each served name, in the engine's order, and the path of the weights behind it."""
    context_length: int | None = None
    parses_reasoning: bool | None = None
    parses_tools: bool | None = None
    reasoning_parser: str | None = None
    tool_parser: str | None = None
    gate: bool | None = None
    """Whether it holds a grammar back until reasoning ends."""
    takes_tags: bool = True
    basic_tags_only: bool = field(default=False, kw_only=True)
    """Whether its xgrammar is so old that it compiles only what `formats.tags.basic` leaves of a tag."""
    forces_usage: bool = field(default=False, kw_only=True)
    """Whether every stream ends with its usage, asked for or not."""
    first_token_in: str | None = None
    """The field that got the first token of a reply with thinking on: "reasoning" or "content"."""
    own_thinking_default: bool = False
    """Whether its own template arguments set thinking, perhaps in a spelling that only some of its parts read."""
    template_defaults: Mapping[str, object] = field(default_factory=dict)
    prompts: Mapping[str, str] = field(default_factory=dict)
    """One short chat as its template renders it: "unasked", "on" and "off"."""
    endings: Mapping[tuple[int, ...], str] = field(default_factory=dict)
    """The fewest last tokens that tell that chat with thinking "on" from it with thinking "off"."""
    offers_own_tag: bool = field(default=False, kw_only=True)
    """Whether it has the quirk of that name for every format."""
    histories: Histories = field(default=Histories(), kw_only=True)
    """Which histories and efforts its template takes."""
    blocks: Mapping[str, Block] = field(default_factory=dict)
    """How its template writes a reasoning block, by the block's closer."""
    takes_mode_word: bool = field(default=True, kw_only=True)
    """False if the template refuses our words for `thinking_mode`, as DeepSeek V4.1's does, which has its own."""
    fingerprint: str | None = field(default=None, kw_only=True)
    """The `system_fingerprint` of its replies."""
    learned: Learned | None = field(default=None, kw_only=True)
    """What the first model's template shows of its format; None until it has been asked."""
    assumed: bool = False
    """It stands for a current release, in `explain` and in rule tests."""
    is_provisional: bool = False
    """The facts that only a generation shows are still to come."""
    tags_need_rule: bool = False
    """Nothing shows whether a structural tag is safe, so `takes_tags` is False unless an operator asks for tags."""

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(self.roots)

    @property
    def name(self) -> str:
        return f"{self.title} {self.version}" if self.version else self.title

    @property
    def efforts(self) -> tuple[str, ...]:
        """The values of `reasoning_effort` that it accepts; empty for any."""
        return ()

    @property
    def tokenizes_chats(self) -> bool:
        return self.assumed or bool(self.prompts)

    @property
    def lifts_gate(self) -> bool:
        return False

    @property
    def forces_calls(self) -> bool:
        """Whether a required or named choice works when it is passed on as it is."""
        return self.parses_tools is not False

    @property
    def is_upset_by_a_grammar(self) -> bool:
        """Whether one request's grammar can change how later ones are enforced, or make the server exit."""
        return not self.takes_tags

    @property
    def stream_options_imply_usage(self) -> bool:
        """Whether `include_usage` may be on by default, once a request has `stream_options` at all."""
        return False

    def parser_loses_call(self, format_name: str, tool_name: str) -> bool:
        """Whether its tool parser drops a call in the model's own syntax, which its own way of forcing one keeps."""
        return False

    @property
    def takes_token_ids(self) -> bool:
        """Whether it turns a chat into token ids, and takes those in place of the chat's own prompt."""
        return False

    @property
    def has_budget(self) -> bool:
        return False

    @property
    def garbles_reasoning(self) -> bool:
        """Whether its reasoning parser changes the text without taking the reasoning out."""
        return False

    @property
    def switches_messages_thinking(self) -> bool:
        return True

    @property
    def longest_lists(self) -> Mapping[str, int]:
        """By setting, the most items that it accepts."""
        return {}

    @property
    def checks_responses_model(self) -> bool:
        """Whether its own /v1/responses refuses a model's name that its chat route would serve."""
        return False

    def hosted_tools(self, format_name: str | None) -> frozenset[str]:
        """The built-in tools that its own /v1/responses can run for a model of this format, and parse the reply."""
        return frozenset()

    def thinking_kwargs(self, mode: str) -> Json:
        return thinking_kwargs(mode, with_mode_word=self.takes_mode_word)

    def with_tags_allowed(self) -> "Engine":
        """The facts for a model whose rules ask for structural tags."""
        return replace(self, takes_tags=True) if self.tags_need_rule else self

    def is_contradicted_by(self, refusal: Refusal) -> bool:
        """Whether an engine with these facts would not have said this, so that another must have taken its place."""
        return False

    def shares_template(self, model: str) -> bool:
        """Whether a served model is rendered as the first one is. An adapter has its base model's template."""
        return model in self.roots and self.roots[model] == self.roots[self.models[0]]

    def describe(self) -> str:
        gate = {True: "gates grammars", False: "does not gate grammars", None: "gate unknown"}[self.gate]
        reasoning = _parser("reasoning", self.parses_reasoning, self.reasoning_parser)
        tools = _parser("tool", self.parses_tools, self.tool_parser)
        line = f"{self.name}: {reasoning}, {tools}, {gate}"
        if self.takes_tags:
            return line
        if self.tags_need_rule:
            return f"{line}, is sent no structural tags unless a rule says `structural_tag forced`"
        return f"{line}, takes no structural tags"

    def facts(self) -> Json:
        return {
            "kind": self.kind,
            "version": self.version,
            "models": list(self.roots),
            "reasoning_parser": self.reasoning_parser or self.parses_reasoning,
            "tool_parser": self.tool_parser or self.parses_tools,
            "gate": self.gate,
            "structural_tags": self.takes_tags,
            "thinking_budget": self.has_budget,
            "renders_prompts": bool(self.prompts),
        }

    def flags(self, reasoning_parser: str | None, tool_parser: str | None) -> str:
        """The command-line flags that give it these parsers."""
        pairs = (("--reasoning-parser", reasoning_parser), ("--tool-call-parser", tool_parser))
        return " ".join(f"{flag} {name}" for flag, name in pairs if name)

    def offer_tools(self, body: Body, *, constrained: bool) -> None:
        """Show the model its tools, with no grammar of the engine's own. `constrained`: the request has ours."""
        body.set("tool_choice", "auto")

    def set_tag_beside_arguments(self, body: Body, tag: Raw) -> None:
        """Write a structural tag so that a `response_format` among the template's arguments is still printed."""
        body.set("response_format", tag)

    def prepare_parsing(self, body: Body, fields: Mapping[str, object]) -> tuple[str, ...]:
        """Ask for text with its markers in place, given the `fields` that the format needs.

        Returns the stop strings that will now be left in the text.
        """
        body.update(fields)
        return ()

    def skip_reasoning_parser(self, body: Body) -> None:
        """Only where `gives_raw_text`."""

    def lift_gate(self, body: Body) -> None:
        """Only where `lifts_gate`."""

    def brings_prompt(self, body: Body) -> bool:
        """Whether a chat names the tokens of its prompt, so that no template runs."""
        return False

    def own_budget(self, body: Body) -> tuple[str, int] | None:
        """The name and value of a thinking budget that the request gives in a spelling of this engine alone."""
        return None

    def set_budget(self, body: Body, tokens: int) -> None:
        """Only where `has_budget`."""

    def set_messages_thinking(self, body: Body, mode: str, *, kwargs: bool) -> bool:
        """Write a thinking mode into a /v1/messages request. False if the engine has no way to obey it.

        `kwargs`: the model's switch is a template argument.
        """
        if kwargs:
            body.remove_members("chat_template_kwargs", *THINKING_KWARGS)
            body.merge("chat_template_kwargs", self.thinking_kwargs(mode))
        asked = body.get("thinking", dict) or {}
        if mode == "off":
            body.set("thinking", {"type": "disabled"})
        elif asked.get("type") == "disabled" or not self.has_budget:
            body.remove("thinking")  # `enabled` only sets a budget, which is an error on an engine that has none
        return True


def _parser(role: str, present: bool | None, name: str | None) -> str:
    if name:
        return f"{role} parser {name}"
    return {True: f"a {role} parser", False: f"no {role} parser", None: f"{role} parser unknown"}[present]
