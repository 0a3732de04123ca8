"""Wire text with `{fields}` in it, which the parser reads and the tag builder writes.

The tag takes a template's text exactly. The parser takes it as tokens, and allows any whitespace between them: a token
ends at a field, at `{space}` and at a line break.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

_FIELD = re.compile(r"\{([a-z_]+)\}")


@dataclass(frozen=True)
class Field:
    name: str


SPACE = Field("space")


@dataclass(frozen=True)
class Template:
    parts: tuple[str | Field, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Template":
        pieces = enumerate(_FIELD.split(text))
        return cls(tuple(Field(piece) if position % 2 else piece for position, piece in pieces if piece))

    @cached_property
    def steps(self) -> tuple[str | Field, ...]:
        """The tokens and fields, in order."""
        steps: list[str | Field] = []
        for part in self.parts:
            if isinstance(part, str):
                steps.extend(line.strip() for line in part.split("\n") if line.strip())
            elif part != SPACE:
                steps.append(part)
        return tuple(steps)

    @cached_property
    def followed(self) -> tuple[tuple[str | Field, str], ...]:
        """Each step, with the token that comes straight after it, or ""."""
        return tuple((step, after if isinstance(after, str) else "") for step, after in pairwise((*self.steps, "")))

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        return tuple(step for step in self.steps if isinstance(step, str))

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps if isinstance(step, Field))

    @cached_property
    def opener(self) -> str:
        """The token that it starts with, or "" if it starts with none."""
        return self.steps[0] if self.steps and isinstance(self.steps[0], str) else ""

    @cached_property
    def source(self) -> str:
        return "".join(part if isinstance(part, str) else f"{{{part.name}}}" for part in self.parts)

    @cached_property
    def ends_in_line_of_text(self) -> bool:
        """Its last token ends in a letter, so only the line break after it shows that it is complete."""
        return self.source.endswith("\n") and self.source.rstrip()[-1:].isalnum()

    @cached_property
    def stripped(self) -> "Template":
        """Without the whitespace at its two ends."""
        parts = list(self.parts)
        if parts and isinstance(parts[0], str):
            parts[0] = parts[0].lstrip()
        if parts and isinstance(parts[-1], str):
            parts[-1] = parts[-1].rstrip()
        return Template(tuple(part for part in parts if part))

    def around(self, field: str) -> tuple["Template", "Template"]:
        """What comes before a field, and what comes after it."""
        at = self.parts.index(Field(field))
        return Template(self.parts[:at]), Template(self.parts[at + 1 :])

    def render(self, **values: str) -> str:
        """The text with its fields filled in. A field with no value is left empty."""
        return "".join([part if isinstance(part, str) else values.get(part.name, "") for part in self.parts])


def shared_start(texts: Sequence[str]) -> str:
    """The longest text that all of them begin with."""
    first, last = min(texts, default=""), max(texts, default="")
    for length, (one, other) in enumerate(zip(first, last, strict=False)):
        if one != other:
            return first[:length]
    return first
