"""What learning comes to."""

from dataclasses import dataclass

from sidecar.formats import CallFormat, Part, ReasoningFormat

NAME = "learned"


@dataclass(frozen=True, eq=False)
class Learned:
    """Each half is there only if it has read the template's renderings back."""

    summary: str
    """What was found, and why the rest was not, for an operator."""
    reasoning: ReasoningFormat | None = None
    calls: CallFormat | None = None
    text: str = ""
    """The format file that the halves were loaded from."""
    shows_reasoning: bool = False
    """False where the reasoning is only that of the calls' family, in case the model opens such a block."""
    tag_accepts: bool = False
    """Whether the format's structural tag accepts the renderings."""
    contradicted: frozenset[Part] = frozenset()
    """The halves of shipped formats that fit the renderings less well than these."""

    @property
    def has_format(self) -> bool:
        return self.reasoning is not None or self.calls is not None


def is_derived(part: Part) -> bool:
    """Whether a learned half is the template's alone, rather than a shipped one."""
    return part.name == NAME
