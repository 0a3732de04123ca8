"""A format's description, and the two things made from it: a stream parser and a structural tag."""

from sidecar.formats.catalog import FORMAT_SUFFIX, Catalog
from sidecar.formats.events import BadCall, Call, CallArguments, CallStart, Content, Event, Reasoning
from sidecar.formats.left_to_engine import LEFT_TO_ENGINE
from sidecar.formats.mends.arguments import MendedCall, mend_call
from sidecar.formats.mends.kinds import Mend
from sidecar.formats.model import (
    CallFormat,
    Codec,
    Enforcement,
    Format,
    Padding,
    PairForm,
    Part,
    PromptSwitch,
    ReasoningFormat,
    Start,
    Tool,
)
from sidecar.formats.parser import Parser
from sidecar.formats.syntax import Syntax
from sidecar.formats.tags import Cap, after_gate, answer_tag, calls_tag, with_reasoning, without_reasoning
from sidecar.formats.tape import WHITESPACE
from sidecar.formats.template import shared_start
from sidecar.formats.text_grammars import TextGrammar, grammars_of
from sidecar.formats.toolbox import Toolbox

__all__ = [
    "FORMAT_SUFFIX",
    "LEFT_TO_ENGINE",
    "WHITESPACE",
    "BadCall",
    "Call",
    "CallArguments",
    "CallFormat",
    "CallStart",
    "Cap",
    "Catalog",
    "Codec",
    "Content",
    "Enforcement",
    "Event",
    "Format",
    "Mend",
    "MendedCall",
    "Padding",
    "PairForm",
    "Parser",
    "Part",
    "PromptSwitch",
    "Reasoning",
    "ReasoningFormat",
    "Start",
    "Syntax",
    "TextGrammar",
    "Tool",
    "Toolbox",
    "after_gate",
    "answer_tag",
    "calls_tag",
    "grammars_of",
    "mend_call",
    "shared_start",
    "with_reasoning",
    "without_reasoning",
]
