"""What the planner is given, and the Plan that it returns: everything decided about one request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import ClassVar

from msgspec import Raw

from sidecar import jsonio
from sidecar.body import Body
from sidecar.engines import UNKNOWN_STYLE, Engine, ReplyStyle, TurnKind
from sidecar.formats import ReasoningFormat, Start, Syntax, Tool
from sidecar.formats.tags import Cap
from sidecar.jsonio import Json
from sidecar.planner.demands import NO_DEMANDS, Demands
from sidecar.profile import Decision
from sidecar.recovery import MISSING_CALL, Recovery
from sidecar.rules import RuleSet, Situation

_NO_SITUATION = Situation()


@dataclass(frozen=True, slots=True)
class ParseOptions:
    """How the reply to a chat is taken apart."""

    syntax: Syntax
    start: Start
    """Where the text in `content` begins, unless the engine has sent reasoning in a field of its own."""
    tools: tuple[Tool, ...] | None = None
    """None: call markup is text."""
    first_index: int = 0
    choices: int = 1
    reasoning_field: str = "both"
    """A value of the rule, or "hidden"."""
    incremental: bool = False
    """Every call is streamed as it is written."""
    streamed_tools: frozenset[str] = frozenset()
    """Otherwise only the calls to these tools are, which a grammar holds."""
    needs_call: bool = False
    call_array: bool = False
    """The calls come as a bare JSON array, not in the model's own syntax."""
    engine_parses_reasoning: bool = False
    engine_parses_calls: bool = False
    """Where the engine has a parser for it, markup that still reaches `content` counts as recovered."""
    stops: tuple[str, ...] = ()
    """Stop strings that the engine was told to leave in the text."""
    requested_stops: tuple[str, ...] = ()
    """The stop strings that the client or a rule asked for. An engine may add its own, which cut nothing short."""
    continues: bool = False
    """The reply goes on with an unfinished message, so whitespace at its start is text."""
    exact_answer: bool = False
    """A grammar holds the answer from its first character, so whitespace there is part of it."""
    check_arguments: Callable[[str, str], str | None] | None = None
    """Given a call's name and arguments, the keyword that they break, of those that the tag could not enforce."""
    mends: bool = True
    json_answer: bool = False
    """The answer's shape is dictated, so JSON in it that looks like a call is not mended into one."""
    answer_stops: tuple[str, ...] = ()
    """Stop strings that the engine was not sent, to be looked for in the answer alone."""
    keeps_stop: bool = False
    """The client wants the one that is found left in the text."""
    hides_usage: bool = False
    """The stream's usage was asked for by the sidecar, not by the client."""
    style: ReplyStyle = UNKNOWN_STYLE
    resumes: bool = False
    """It is a second generation, whose reasoning the sidecar has closed."""
    drops_end_token: bool = False
    """The text ends in the model's end token, which the client would not have seen on the bare engine."""
    ignores_eos: bool = False
    """The model writes on past its end token, which may then stand anywhere in the text."""
    ends_runaways: bool = False
    """Calls that repeat, or whitespace in place of a JSON answer, end the generation."""
    under_grammar: bool = False
    """A grammar holds the text, so a marker in it is never a quotation."""
    demands: Demands = NO_DEMANDS
    allows_running_counts: bool = False
    """The engine can be asked for its token counts in every chunk, and they are then for the sidecar alone."""


class Upstream(Enum):
    """The way in which a request goes to the engine. Each but the first has a Prerender."""

    DIRECT = "direct"
    TOKEN_IDS = "token_ids"
    """A chat that names the tokens of its prompt, so that its other members no longer shape the prompt."""
    TOKEN_IDS_WITHOUT_TOOLS = "token_ids_without_tools"
    """The same, with the tools in the prompt but not in the chat, which keeps the engine's tool parser out."""


@dataclass(frozen=True, slots=True)
class Prerender:
    """A request that renders the prompt first, so that the chat itself can name tokens instead of messages."""

    path: ClassVar[str] = "/v1/tokenize"
    body: bytes
    chat: bytes
    upstream: Upstream

    def apply(self, reply: bytes) -> bytes:
        """From the reply to this request, the body to send in place of the Plan's."""
        try:
            tokens = jsonio.members(reply)["tokens"]
        except (ValueError, KeyError):
            return self.chat
        body = Body(self.chat)
        body.set("input_ids", tokens)
        if self.upstream is Upstream.TOKEN_IDS_WITHOUT_TOOLS:
            body.remove("tools", "tool_choice", "parallel_tool_calls")
        return body.encode()


@dataclass(frozen=True, slots=True)
class SecondTry:
    """What the first generation left for the second."""

    reasoning: str
    choices: int
    max_tokens: int | None
    recovery: Recovery = MISSING_CALL
    content: str = ""
    """The answer's text that the client has been sent."""
    tools: tuple[str, ...] = ()
    """Those whose calls have to be written again."""


class AdditionKind(StrEnum):
    """What the sidecar may put into a request unasked. Nothing that a `force` or a `limit` wrote is of these kinds."""

    TAG = "tag"
    TOKEN_IDS = "token_ids"
    THINKING = "thinking"
    EFFORT = "effort"
    BUDGET = "thinking_budget"
    PARSING = "parsing"
    DEFAULTS = "defaults"
    RESTORED = "restored_reasoning"


@dataclass(frozen=True, slots=True)
class Addition:
    kind: AdditionKind
    words: tuple[str, ...]
    """The members that it wrote, and other words by which an engine's error names it; all in lower case."""


@dataclass(frozen=True, slots=True)
class Request:
    """All that a Plan depends on."""

    route: str
    body: bytes
    rules: RuleSet
    engine: Engine
    default_thinking: str | None = None
    caller: str | None = None
    """The one that a key or a header names. With none, the body's `user` may name one."""
    restored: bytes | None = None
    """`body` with the reasoning that the client dropped. It is sent in its place, unless the engine refuses it."""


class BlockState(Enum):
    """What a template writes of a reasoning block after the last message."""

    OPEN = auto()
    CLOSED = auto()
    ABSENT = auto()

    @classmethod
    def of(cls, prompt_end: str, reasoning: ReasoningFormat) -> "BlockState":
        _, opener, rest = prompt_end.rpartition(reasoning.opener.strip())
        if reasoning.closer.strip() in rest:
            return cls.CLOSED
        return cls.OPEN if opener else cls.ABSENT


@dataclass(frozen=True, slots=True)
class DoubtedBlock:
    """The request has template arguments that may switch thinking in a way that we do not know."""

    reasoning: ReasoningFormat
    expected: BlockState


@dataclass(frozen=True, slots=True)
class Amendments:
    """How a later attempt differs from the first."""

    second_try: SecondTry | None = None
    omits_length: bool = False
    """The length was more than the prompt leaves of the context. With none, the engine takes what is left."""
    without: frozenset[AdditionKind] = frozenset()
    shown_block: BlockState | None = None
    """How the prompt was seen to end under the request's own template arguments, if that was not as expected."""


class Streaming(Enum):
    """Whether a whole reply is fetched as a stream, so that its reasoning can be ended early."""

    AS_ASKED = auto()
    IF_TRANSLATED = auto()
    ALWAYS = auto()


@dataclass(frozen=True, slots=True)
class Retry:
    """The recoveries that a first generation is armed with."""

    max_tokens: int | None
    recoveries: frozenset[Recovery]
    budget: Cap | None = None
    """One at which the sidecar itself has to end the reasoning."""
    gate_may_never_open: bool = False
    """Text in place of the forced call would show that the grammar is not in force."""
    streaming: Streaming = Streaming.AS_ASKED


@dataclass(frozen=True, slots=True)
class ClientsPrompts:
    """How to read what follows the prompts that a client wrote."""

    starts: tuple[Start | None, ...]
    """One for each prompt. None: it may have opened the reasoning, but its token ids do not show that."""
    parse_options: ParseOptions | None
    """None: the model has no format."""
    echoed: tuple[str, ...] | None = None
    """The prompts, if the engine puts them before its texts. Empty if they are token ids."""


@dataclass(frozen=True, slots=True)
class Details:
    """The reply gets `sidecar_details`."""

    hides_text: bool = False
    """The request hides the reasoning, which a generation's text would show."""
    prompts: ClientsPrompts | None = None
    """On a route where the client wrote them."""


@dataclass(frozen=True, slots=True)
class Restoring:
    """Where reasoning that a client dropped is worth putting back."""

    shown: frozenset[TurnKind]
    """The turns whose reasoning the template would show in this chat."""
    has_replies: bool
    """Whether the history has any turn of the assistant's."""


@dataclass(frozen=True)
class Plan:
    route: str
    body: bytes
    stream: bool
    model_label: str
    """An alias or a served name; never the client's own text."""
    decisions: Mapping[str, Decision]
    """For people, as are `unmet` and `notes`. Code reads the other fields."""
    unmet: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    model: str = ""
    """The name by which the engine knows it."""
    alias: str | None = None
    caller: str | None = None
    situation: Situation = _NO_SITUATION
    budget: Cap | None = None
    """The thinking budget, whoever enforces it."""
    starts_in_reasoning: bool = False
    """Whether the prompt leaves the model inside a reasoning block."""
    doubted_block: DoubtedBlock | None = None
    store: Decision | None = None
    """What a rule on `field.store` comes to."""
    uses_legacy_functions: bool = False
    """The client offered `functions`, and so expects a `function_call` in the reply."""
    parse_options: ParseOptions | None = None
    """None: the reply is not parsed."""
    strays: tuple[bytes, ...] = ()
    """Reasoning markers to watch for in the reply of a model with no format."""
    encoded_tag: Raw | None = None
    prerender: Prerender | None = None
    retry: Retry | None = None
    length: int | None = None
    """The most tokens that the body asks for, if leaving that out makes the engine take what the context has left."""
    additions: tuple[Addition, ...] = ()
    request: Request | None = field(default=None, compare=False, repr=False)
    """What it was planned from, for planning a later attempt."""
    upstream: Upstream = Upstream.DIRECT
    restoring: Restoring | None = None
    """None: no reasoning is restored or remembered."""
    details: Details | None = None
    hides_usage: bool = False
    """A stream that is not parsed was asked for its usage by the sidecar, not by the client."""
    passed_bytes: int = field(default=0, compare=False)
    """If not 0: `body` begins with this many bytes of members that are passed on unseen, up to and with a comma."""

    @property
    def tag(self) -> Json | None:
        """The structural tag's `format`, if the sidecar wrote one."""
        if self.encoded_tag is None:
            return None
        tag: Json = jsonio.loads(self.encoded_tag)["format"]
        return tag
