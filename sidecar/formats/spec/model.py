"""The description of a model family's wire format. docs/every-key.format.toml explains the files behind it.

Descriptions are immutable and compare by identity, so they are cheap cache keys.
"""

import hashlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

from sidecar.formats.spec.template import Field, Template
from sidecar.formats.spec.text_grammars import TextGrammar
from sidecar.schema.view import Schema


class Start(Enum):
    """Where the model's output begins, relative to its reasoning."""

    INSIDE = "inside"  # the prompt opened the block
    BEFORE = "before"  # the model may open it
    AFTER = "after"  # no reasoning will come


class Codec(Enum):
    """How a call's arguments are written. The value is the field that stands for them in a template."""

    JSON = "json"
    OBJECT = "object"  # a JSON object that holds the name too
    PAIRS = "pairs"
    ELEMENTS = "elements"  # pairs that nest
    PYTHON = "python"
    LITERAL = "literal"  # an object with bare keys and a marker for a quote


class Enforcement(Enum):
    """How a tag holds a tool's arguments to its schema. All but the first need a plain one (`sidecar.schema.relax`)."""

    STRICT = "strict"  # all that xgrammar can enforce, at the price of a fixed order of keys and of some spellings
    ANY_ORDER = "any order"  # refuses no valid arguments; of many required keys, some could be left out
    ALL_REQUIRED = "all required"  # the same, but many required keys come in a fixed order


@dataclass(frozen=True)
class Tool:
    name: str
    parameters: dict[str, Any] | None = None
    enforcement: Enforcement = Enforcement.STRICT
    text_grammar: TextGrammar | None = None
    """For the text of its only argument, which is a string."""
    exact: bool = False
    """A strict string is held to its length, even where it can then hold no escape."""

    def schema(self) -> Schema:
        """The view remembers its answers, and a tool outlives a request, so one is shared where that is safe."""
        return self._shared_schema or Schema(self.parameters)

    @cached_property
    def _shared_schema(self) -> Schema | None:
        """Through references, a view would grow with every new path that a model writes."""
        return None if '"$ref"' in json.dumps(self.parameters) else Schema(self.parameters)


@dataclass(frozen=True)
class PromptSwitch:
    """Words in a message of this role that the template obeys over its arguments."""

    role: str
    on: str
    off: str


@dataclass(frozen=True)
class Padding:
    """The whitespace that a model saw around its reasoning in training. It may think on past a bare closer."""

    after_opener: str = ""
    before_closer: str = ""
    after_closer: str = ""


@dataclass(frozen=True, eq=False)
class AnswerBlock:
    """The markers that some families put around the answer itself. The first opener and closer are the usual ones."""

    openers: tuple[Template, ...]
    closers: tuple[str, ...]
    joiner: str  # between two blocks
    end: str  # after the last
    always: bool  # the block is written even when empty, and the prompt may have opened it
    text_only: tuple[str, ...] = ()  # openers of blocks that hold no calls

    @cached_property
    def enders(self) -> tuple[str, ...]:
        """Every marker that ends the answer's text."""
        return tuple(marker for marker in (*self.closers, self.joiner, self.end) if marker)


@dataclass(frozen=True, eq=False)
class Framing:
    """What a family's reasoning and calls share. Both carry it, since either can be used without the other."""

    answer: AnswerBlock | None
    control_tokens: tuple[str, ...]
    request_fields: Mapping[str, Any]
    wrappers: tuple[Template, ...] = ()  # markers that may stand at the edges of the answer's text
    strays: tuple[Template, ...] = ()  # the same, but written by mistake
    next_turn: tuple[str, ...] = ()  # headers of a turn that is not the model's to write


@dataclass(frozen=True, eq=False)
class Part:
    """The half of a format that an engine calls a parser."""

    name: str
    names: Mapping[str, tuple[str, ...]]  # by engine; the first is the one to recommend
    aliases: tuple[str, ...]
    framing: Framing

    @cached_property
    def spellings(self) -> frozenset[str]:
        """Every name that it answers to. Engines use one name for several formats, so these may overlap another's."""
        return frozenset((self.name, *self.aliases, *(name for names in self.names.values() for name in names)))


@dataclass(frozen=True, eq=False)
class ReasoningFormat(Part):
    opener: str
    closer: str
    other_closers: tuple[str, ...]
    reopens: bool  # a block may open between any two others, whatever the prompt said
    newline_after_prompt: bool  # when the prompt closed the block, the model still writes the line break after it
    native_thinking: str
    native_by_engine: Mapping[str, str]
    reasoning_starts: str
    starts_after_tool: str | None
    thinking_switch: str
    prompt_switch: PromptSwitch | None
    effort_kwarg: str | None
    efforts: tuple[str, ...]
    padding: Padding = Padding()  # where the engine's template does not show it
    slips: tuple[Template, ...] = ()  # wrong spellings of the opener
    other_openers: tuple[Template, ...] = ()
    off_effort: str | None = None  # the template's own word for the effort "none"

    @cached_property
    def closers(self) -> tuple[str, ...]:
        return (self.closer, *self.other_closers)


@dataclass(frozen=True, eq=False)
class CallForm:
    """One way to write one call: a head that names the tool, the arguments, and a tail."""

    head: Template
    codec: Codec | None
    tail: Template
    in_tag: bool


@dataclass(frozen=True, eq=False)
class Layout:
    """One way to write a section of calls: an opening, calls with separators between them, and a closing."""

    opening: Template
    forms: tuple[CallForm, ...]
    separator: Template
    closing: Template
    unmarked: bool  # nothing but an offered tool's name tells it from an answer
    at_start: bool  # it counts only before any text, or straight after a marker
    after_text: bool = False  # or else glued to the end of a text, if it ends the reply
    is_slip: bool = False  # it is read only as a mend
    pair: "PairForm | None" = None  # if not the format's own

    @cached_property
    def opens_with_name(self) -> bool:
        return not self.opening.steps and self.forms[0].head.steps[:1] == (Field("name"),)

    @cached_property
    def call_openers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(form.head.opener for form in self.forms if form.head.opener))

    @cached_property
    def openers(self) -> tuple[str, ...]:
        """The tokens that a section can start with. Models leave openings out, so a call's own opener counts."""
        if not self.opening.opener:
            return self.call_openers
        markers = (opener for opener in self.call_openers if opener.strip("{[(\"' "))  # any JSON begins with those
        return (self.opening.opener, *markers)


@dataclass(frozen=True, eq=False)
class PairForm:
    """One argument of a key-value call."""

    head: Template  # up to the value
    tail: Template
    padding: tuple[str, str]  # whitespace before and after the value that is no part of it
    string_type: str  # the `{type}` of a raw string
    json_type: str  # the `{type}` of anything else; "" for the name of its JSON type
    item_key: str  # the key of a list's entries, where pairs nest
    verbatim: tuple[str, str] | None = None  # markers that may stand around a value, as CDATA's do


@dataclass(frozen=True, eq=False)
class TagHints:
    style: str | None  # xgrammar's name for the arguments' syntax
    sorted_keys: bool = False  # the template sorts keys, so the model may
    python_booleans: bool = False  # the template writes True and False
    json_constants: bool = True  # among Python's literals, the model may write true, false and null
    line_break_after_name: bool = False  # the one in the template must be there
    plain_integers: bool = False  # an integer is never written as 3.0 or 1e3
    leading_gap: bool = True  # whitespace may come before a reply's first call
    closer: str = ""  # the only one of the answer block's closers that may end a call
    indented: bool = False  # whitespace may stand anywhere in {object} and around the calls of a section
    python_values: bool = False  # a pair's list or object may be a Python literal
    multiline_strings: bool = False  # a string of {python} may hold a real line break


@dataclass(frozen=True, eq=False)
class CallFormat(Part):
    layouts: tuple[Layout, ...]
    pair: PairForm | None
    quote: str
    name_key: str
    argument_keys: tuple[str, ...]
    escapes: Mapping[str, str]  # in names and keys
    id_template: Template | None
    id_length: int | None
    tag: TagHints
    engine_owns_tag: frozenset[str]
    result_opener: str
    result_closer: str
    read_by: Mapping[str, "CallFormat"] = field(default_factory=dict)
    """By engine, the fewer spellings that its own parser reads."""
    id_key: str = ""  # of {object}, if it may hold an id
    slips: tuple[Layout, ...] = ()

    @cached_property
    def openers(self) -> tuple[str, ...]:
        """The markers that open a call wherever they stand."""
        return tuple(dict.fromkeys(mark for layout in self.layouts if not layout.at_start for mark in layout.openers))

    @property
    def rewrites_history(self) -> bool:
        return self.id_template is not None or self.id_length is not None

    def new_id(self, name: str, index: int) -> str:
        """An id for the conversation's call number `index`, counted from 0."""
        if self.id_template:
            return self.id_template.render(name=name, index=str(index))
        if self.id_length:
            return secrets.token_hex(self.id_length)[: self.id_length]
        return f"call_{secrets.token_hex(12)}"

    def history_id(self, given: str, name: str, index: int) -> str:
        """The id that the template needs for an earlier call. It is deterministic, for the prefix cache."""
        if self.id_template:
            return self.new_id(name, index)
        if self.id_length is None or (len(given) == self.id_length and given.isascii() and given.isalnum()):
            return given
        seed = f"{index}:{given}".encode(errors="surrogatepass")
        return hashlib.shake_128(seed).hexdigest(self.id_length)[: self.id_length]

    def escape(self, text: str) -> str:
        for plain, escaped in self.escapes.items():
            text = text.replace(plain, escaped)
        return text

    def unescape(self, text: str) -> str:
        for plain, escaped in reversed(list(self.escapes.items())):
            text = text.replace(escaped, plain)
        return text


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    reasoning: ReasoningFormat | None
    calls: CallFormat | None
    sample: str = ""
    prompt_marks: tuple[str, ...] = ()  # text that gives the family away in a rendered prompt
