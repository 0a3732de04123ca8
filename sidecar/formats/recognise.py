"""Which format a rendered prompt or a raw output is in."""

from collections.abc import Sequence

from sidecar.formats.spec.model import CallFormat, Codec, Format, ReasoningFormat

_TELLING = 5  # a shorter token occurs in any text


def recognise(formats: Sequence[Format], text: str) -> tuple[ReasoningFormat | None, CallFormat | None]:
    best = max(formats, key=lambda candidate: _evidence(candidate, text), default=None)
    if best is None or not _evidence(best, text)[0]:
        best = None
    thinkers = [candidate for candidate in formats if _shows_reasoning(candidate.reasoning, text)]
    if best and (best in thinkers or not thinkers):
        return best.reasoning, best.calls
    # Many families share these markers, so take the format that claims the least.
    thinker = min(thinkers, key=lambda candidate: candidate.calls is not None, default=None)
    reasoning = thinker.reasoning if thinker else None
    calls = best.calls if best else None
    return reasoning, calls


def _shows_reasoning(reasoning: ReasoningFormat | None, text: str) -> bool:
    if reasoning is None:
        return False
    answer = reasoning.framing.answer
    closes_only_reasoning = answer is None or reasoning.closer not in answer.closers
    return reasoning.opener.strip() in text or (closes_only_reasoning and reasoning.closer in text)


def _evidence(candidate: Format, text: str) -> tuple[int, int]:
    """How many of a format's tokens the text holds, then how few it lacks."""
    marks = sum(mark in text for mark in candidate.prompt_marks)
    if candidate.calls is None or not (marks or any(opener in text for opener in _own_openers(candidate.calls))):
        return marks, 0
    tokens = _tokens(candidate.calls)
    found = sum(token in text for token in tokens)
    return marks + max(found, 1), found - len(tokens)


def _own_openers(calls: CallFormat) -> list[str]:
    layouts = [layout for layout in calls.layouts if not layout.unmarked and any(form.in_tag for form in layout.forms)]
    return [opener for layout in layouts for opener in layout.openers[:1] if len(opener) >= _TELLING]


def _tokens(calls: CallFormat) -> set[str]:
    layout = calls.layouts[0]
    form = layout.forms[0]
    templates = [layout.opening, layout.closing, form.head, form.tail]
    tokens = {token for template in templates for token in template.tokens}
    if calls.pair:
        tokens.update(calls.pair.head.tokens, calls.pair.tail.tokens)
    if form.codec is Codec.OBJECT:
        tokens.add(f'{{"{calls.name_key}"')
    return {token for token in tokens if len(token) >= _TELLING}
