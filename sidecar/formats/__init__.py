"""A format's description, and the two things made from it: a stream parser, and a structural tag (in `tags`)."""

from sidecar.formats.catalog import FORMAT_SUFFIX, LEFT_TO_ENGINE, Catalog
from sidecar.formats.parser.codecs.arguments import ArgumentStream, mend_call
from sidecar.formats.parser.events import (
    BadCall,
    Call,
    CallArguments,
    CallStart,
    Content,
    Event,
    Mend,
    Reasoning,
    text_of,
)
from sidecar.formats.parser.parser import Parser
from sidecar.formats.parser.passers import Passer, limited, pass_json_string
from sidecar.formats.parser.syntax import Syntax
from sidecar.formats.parser.toolbox import Toolbox
from sidecar.formats.spec import text_grammars
from sidecar.formats.spec.model import (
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
from sidecar.formats.spec.template import shared_start
from sidecar.formats.spec.text_grammars import TextGrammar, grammars_of

__all__ = [
    "FORMAT_SUFFIX",
    "LEFT_TO_ENGINE",
    "ArgumentStream",
    "BadCall",
    "Call",
    "CallArguments",
    "CallFormat",
    "CallStart",
    "Catalog",
    "Codec",
    "Content",
    "Enforcement",
    "Event",
    "Format",
    "Mend",
    "Padding",
    "PairForm",
    "Parser",
    "Part",
    "Passer",
    "PromptSwitch",
    "Reasoning",
    "ReasoningFormat",
    "Start",
    "Syntax",
    "TextGrammar",
    "Tool",
    "Toolbox",
    "grammars_of",
    "limited",
    "mend_call",
    "pass_json_string",
    "shared_start",
    "text_grammars",
    "text_of",
]
