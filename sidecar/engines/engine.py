"""One running engine: what the probe saw of it, and what follows from that and its release."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from sidecar.engines.blocks import ReasoningBlock
from sidecar.engines.errors import Refusal
from sidecar.engines.histories import Histories
from sidecar.engines.release import Release, Releases, ReplyStyle
from sidecar.engines.spelling import Spelling
from sidecar.jsonio import Json
from sidecar.learn import Learned

PROBE_TEXT = "Hello there"


@dataclass(frozen=True)
class Product:
    """What an engine's folder says of every server of its kind."""

    kind: str
    """Its name in `--engine`, in rule tests and in format files."""
    title: str
    releases: Releases = field(repr=False)
    spelling: type[Spelling] = field(repr=False)


UNRECOGNISED = Product("unknown", "an unknown frontend", Releases(Release(), {}, unnumbered={}, hidden={}), Spelling)


@dataclass(frozen=True, eq=False)
class Engine:
    """The fields are what the probe saw, and one is None where it could not tell.

    `release` says what this version can do, and `spelling` writes requests for it.
    """

    product: Product = UNRECOGNISED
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
    saw_gate_lifted: bool = False
    """Whether `include_reasoning: false` was seen to lift the gate. Only a release that nobody has seen is asked."""
    takes_tags: bool = True
    basic_tags_only: bool = False
    """Whether its xgrammar is so old that it compiles only what `formats.tags.basic` leaves of a tag."""
    forces_usage: bool = False
    """Whether every stream ends with its usage, asked for or not."""
    reports_cached_tokens: bool = False
    """Whether its usage has them. Both engines need a flag for that."""
    streams_increments: bool = False
    """Whether each event of /generate has only its new text, and not all the text so far."""
    first_token_in: str | None = None
    """The field that got the first token of a reply with thinking on: "reasoning" or "content"."""
    own_thinking_default: bool = False
    """Whether its own template arguments set thinking, perhaps in a spelling that only some of its parts read."""
    template_defaults: Mapping[str, object] = field(default_factory=dict)
    prompts: Mapping[str, str] = field(default_factory=dict)
    """One short chat as its template renders it: "unasked", "on" and "off"."""
    endings: Mapping[tuple[int, ...], str] = field(default_factory=dict)
    """The fewest last tokens that tell that chat with thinking "on" from it with thinking "off"."""
    strict_thinking: bool = False
    """Whether it was started with its release's `budget_flags`."""
    tools_in_kwargs: bool = False
    """Under `tool_choice: none` its prompt loses the tools, or tells the model not to use them."""
    ignores_prompt_ids: bool = False
    """It was seen to render a chat's messages though the chat names the tokens of its prompt."""
    histories: Histories = field(default_factory=Histories)
    """Which histories and efforts its template takes."""
    blocks: Mapping[str, ReasoningBlock] = field(default_factory=dict)
    """How its template writes a reasoning block, by the block's closer."""
    takes_mode_word: bool = True
    """False if the template refuses our words for `thinking_mode`, as DeepSeek V4.1's does, which has its own."""
    fingerprint: str | None = None
    """The `system_fingerprint` of its replies."""
    learned: Learned | None = None
    """What the first model's template shows of its format; None until it has been asked."""
    assumed: bool = False
    """It stands for a current release, in `explain` and in rule tests."""
    is_provisional: bool = False
    """The facts that only a generation shows are still to come."""
    tags_need_rule: bool = False
    """Nothing shows whether a structural tag is safe, so `takes_tags` is False unless an operator asks for tags."""

    @cached_property
    def release(self) -> Release:
        return self.product.releases.find(self.version)

    @cached_property
    def spelling(self) -> Spelling:
        return self.product.spelling(self)

    @cached_property
    def reply_style(self) -> ReplyStyle:
        style = self.release.reply_style
        return replace(style, fingerprint=self.fingerprint, reports_cached_tokens=self.reports_cached_tokens)

    @property
    def kind(self) -> str:
        """The key of its entries in a format file. To compare it with a name is a sign that `Release` lacks a field."""
        return self.product.kind

    @property
    def title(self) -> str:
        return self.product.title

    @property
    def name(self) -> str:
        return f"{self.title} {self.version}" if self.version else self.title

    @property
    def is_recognised(self) -> bool:
        return self.product is not UNRECOGNISED

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(self.roots)

    @property
    def tokenizes_chats(self) -> bool:
        return self.assumed or bool(self.prompts)

    @property
    def forces_calls(self) -> bool:
        """Whether a required or named choice works when it is passed on as it is."""
        if self.parses_tools is False:
            return self.release.forces_calls_without_parser
        return self.takes_tags or not self.release.forces_calls_by_tag

    @property
    def first_grammar_pins_backend(self) -> bool:
        """Whether one request's grammar can change how later ones are enforced, or make the server exit."""
        return self.release.shares_one_backend and not self.takes_tags

    @property
    def hiding_reasoning_lifts_gate(self) -> bool:
        return self.release.hiding_reasoning_lifts_gate or self.saw_gate_lifted

    @property
    def forces_running_usage(self) -> bool:
        """Whether every chunk of a stream has usage, asked for or not."""
        return self.forces_usage and self.release.forced_usage_is_running

    @property
    def has_budget(self) -> bool:
        release = self.release
        if not release.takes_budget or not self.parses_reasoning:
            return False
        if release.budget_flags and not self.strict_thinking:
            return False
        return not release.budget_parsers or self.reasoning_parser in (None, *release.budget_parsers)

    @property
    def garbles_reasoning(self) -> bool:
        return self.reasoning_parser in self.release.garbling_parsers

    @property
    def switches_messages_thinking(self) -> bool:
        return self.parses_reasoning is not False or not self.release.messages_thinking_needs_parser

    def parser_loses_call(self, format_name: str, tool_name: str) -> bool:
        """Whether its tool parser drops a call in the model's own syntax, which its own way of forcing one keeps."""
        readable = self.release.readable_tool_names.get(format_name)
        return readable is not None and not readable.fullmatch(tool_name)

    def hosted_tools(self, format_name: str | None) -> frozenset[str]:
        """The built-in tools that its own /v1/responses can run for a model of this format, and parse the reply."""
        has_both_parsers = self.parses_reasoning and self.parses_tools
        if format_name == "harmony" or (self.release.hosts_tools_with_parsers and has_both_parsers):
            return self.release.hosted_tools
        return frozenset()

    def with_tags_allowed(self) -> "Engine":
        """The facts for a model whose rules ask for structural tags."""
        return replace(self, takes_tags=True) if self.tags_need_rule else self

    def is_contradicted_by(self, refusal: Refusal) -> bool:
        """Whether an engine with these facts would not have said this, so that another must have taken its place."""
        would_say_it = self.release.refuses_tools_without_parser and self.parses_tools is False
        return self.is_recognised and refusal.is_for_missing_tool_parser and not would_say_it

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


def _parser(role: str, present: bool | None, name: str | None) -> str:
    if name:
        return f"{role} parser {name}"
    return {True: f"a {role} parser", False: f"no {role} parser", None: f"{role} parser unknown"}[present]
