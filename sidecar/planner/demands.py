"""What a client demands of the reply. It is checked whatever grammar was sent, since an engine may not enforce one."""

from contextlib import suppress
from dataclasses import dataclass

from sidecar.formats import text_grammars
from sidecar.planner.grammar.toolset import ToolSet
from sidecar.schema.check import Check
from sidecar.schema.walk import SchemaError

_LONGEST_NAME = 100  # of a tool, in a message


@dataclass(frozen=True, slots=True)
class Demands:
    """A reply that does not meet these ends in an error. Each `unmet_by` method gives that error's message."""

    offered: ToolSet | None = None
    """A call that does not fit these is reported, but it breaks no demand by that alone."""
    call: bool = False
    one_call_at_most: bool = False
    allowed_tools: tuple[str, ...] | None = None
    strict_tools: frozenset[str] = frozenset()
    answer: Check | None = None
    answer_begun: str = ""
    """By the client, in a message that the model continues."""

    def allows(self, name: str) -> bool:
        return self.allowed_tools is None or name in self.allowed_tools

    def fits_offer(self, name: str, arguments: str) -> bool:
        return self.offered is None or self.offered.takes_call(name, arguments)

    def unmet_by_call(self, name: str, arguments: str) -> str | None:
        called = f"the model called {name[:_LONGEST_NAME]!r}"
        if not self.allows(name):
            return f"{called}, which tool_choice does not allow"
        if self.offered is None or name not in self.strict_tools:
            return None
        try:
            keyword = self.offered.broken_keyword(name, arguments)
        except text_grammars.UndecidedError:
            return f"{called} with an input that is too long to check against the tool's grammar"
        return keyword and f"{called} with arguments that break `{keyword}` in the tool's strict schema"

    def unmet_by_answer(self, text: str) -> str | None:
        """An engine's grammar knows nothing of a begun answer, so the text may be a whole one, or the rest of that."""
        with suppress(SchemaError):
            if self.answer is None or self.answer.passes(text):
                return None
            if keyword := self.answer.broken_keyword(self.answer_begun + text):
                return f"the model's answer breaks `{keyword}` in the JSON schema of the request"
        return None


NO_DEMANDS = Demands()
