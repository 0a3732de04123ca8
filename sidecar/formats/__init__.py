"""A format's description, and the two things made from it: a stream parser and a structural tag."""

from sidecar.formats.catalog import Catalog
from sidecar.formats.events import BadCall, Call, CallArguments, CallStart, Content, Event, Reasoning
from sidecar.formats.mends.arguments import MendedCall, mend_call
from sidecar.formats.mends.kinds import Mend
from sidecar.formats.model import CallFormat, Enforcement, Format, Padding, PromptSwitch, ReasoningFormat, Start, Tool
from sidecar.formats.parser import Parser
from sidecar.formats.syntax import Syntax
from sidecar.formats.tags.calls import answer_tag, calls_tag
from sidecar.formats.tags.classify import without_reasoning
from sidecar.formats.tags.reasoning import Cap, after_gate, with_reasoning
from sidecar.formats.template import shared_start
from sidecar.formats.toolbox import Toolbox

__all__ = [
    "BadCall",
    "Call",
    "CallArguments",
    "CallFormat",
    "CallStart",
    "Cap",
    "Catalog",
    "Content",
    "Enforcement",
    "Event",
    "Format",
    "Mend",
    "MendedCall",
    "Padding",
    "Parser",
    "PromptSwitch",
    "Reasoning",
    "ReasoningFormat",
    "Start",
    "Syntax",
    "Tool",
    "Toolbox",
    "after_gate",
    "answer_tag",
    "calls_tag",
    "mend_call",
    "shared_start",
    "with_reasoning",
    "without_reasoning",
]
