"""Chooses the shipped format that reads the renderings back, or else derives one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from sidecar.errors import ConfigError
from sidecar.formats import FORMAT_SUFFIX, Catalog, Codec, Format, Part, Syntax
from sidecar.jsonio import Json
from sidecar.learn.calls import call_tables
from sidecar.learn.checks import reads_back, tag_accepts
from sidecar.learn.frame import Frame, ReasoningMarkers, continuations, continues_the_prompt, derive_frame
from sidecar.learn.outputs import RenderedOutput, call_ending, outputs_of
from sidecar.learn.renderings import Renderings
from sidecar.learn.result import NAME, Learned
from sidecar.learn.switch import thinking_facts
from sidecar.learn.turns import ANSWER, AWKWARD_CALL, CALL, TEXT, THOUGHT, SampleTurn
from sidecar.learn.writing import format_file

# So that an odd template costs little.
_MOST_CANDIDATES = 48
_MOST_TAGS = 4
_FILE = NAME + FORMAT_SUFFIX


@dataclass(frozen=True)
class _Fit:
    """A format that has read the outputs back."""

    keys: Json
    """Of its file."""
    syntax: Syntax
    tag_accepts: bool
    shipped: Format | None = None


def learn(renderings: Renderings) -> Learned:
    """Computes for up to a few tenths of a second, so a server calls it in a thread."""
    if renderings.prompt is None:
        return Learned("the engine does not render a chat on its tokenize route")
    added = continuations(renderings)
    if TEXT not in added.get(ANSWER, ""):
        return Learned("the engine does not render a finished turn")
    if not continues_the_prompt(renderings):
        return Learned("the template's finished turn does not continue its prompt")
    catalog = Catalog.builtin()
    frame = derive_frame(renderings, added, catalog.reasoning_names.values())
    ending_of_calls = call_ending(renderings, added, frame)
    return _Learner(renderings, frame, outputs_of(added, frame, ending_of_calls), ending_of_calls).conclude()


def _codec(fit: _Fit) -> Codec | None:
    assert fit.syntax.calls is not None
    return fit.syntax.calls.layouts[0].forms[0].codec


class _Learner:
    def __init__(
        self, renderings: Renderings, frame: Frame, outputs: dict[SampleTurn, RenderedOutput], ending_of_calls: str
    ) -> None:
        self._renderings = renderings
        self._prompt = renderings.prompt or ""
        self._frame = frame
        self._outputs = {turn: output for turn, output in outputs.items() if output.calls or turn is ANSWER}
        self._stops = [stop for stop in dict.fromkeys((frame.ending, ending_of_calls)) if stop]
        self._formats = list(Catalog.builtin().formats.values())

    def conclude(self) -> Learned:
        if CALL not in self._renderings.finished:
            return self._without_calls("the engine refuses to render a call")
        if CALL not in self._outputs:
            return self._without_calls("the template renders no calls")
        if AWKWARD_CALL not in self._outputs:
            return self._without_calls(f"the engine refuses to render {AWKWARD_CALL.title}")

        shipped = sorted(self._shipped_fits(), key=self._rank)
        best = shipped[0] if shipped else None
        if best is None or not best.tag_accepts:
            derived = self._derived_fit()
            # A shipped format knows its family's slips, so another is taken only for a syntax that is not its own.
            if derived and (best is None or (derived.tag_accepts and not self._is_own_syntax(best))):
                best = derived
        if best is None:
            return self._without_calls("no format reads the template's calls back exactly")
        as_good = {fit.syntax.calls for fit in shipped if self._is_as_good(fit, best)}
        beaten: set[Part] = {each.calls for each in self._formats if each.calls and each.calls not in as_good}
        return self._learned(best, beaten, "")

    def _without_calls(self, why: str) -> Learned:
        fit, answer = None, [self._outputs[ANSWER]]
        if self._frame.block:
            fit = next(self._shipped_without_calls(answer), None) or self._fit(self._derived_keys(), answer)
        if fit is None:
            return Learned(f"{why}, and it shows no reasoning that can be read back")
        return self._learned(fit, set(), why)

    # Shipped formats

    def _shipped_fits(self) -> Iterator[_Fit]:
        outputs, block = list(self._outputs.values()), self._frame.block
        own_reasoning = self._load(self._derived_keys()) if block and not self._frame.answer_openers else None
        for shipped in self._formats:
            if shipped.calls is None:
                continue
            keys: Json = {"extends": shipped.name}
            syntax = Syntax(shipped.reasoning, shipped.calls)
            if not self._has_the_block(syntax):
                if own_reasoning is None:
                    continue
                keys["reasoning"] = self._derived_keys()["reasoning"]
                syntax = Syntax(own_reasoning.reasoning, shipped.calls)
            if reads_back(syntax, self._prompt, outputs):
                yield _Fit(keys, syntax, tag_accepts(syntax, self._prompt, outputs), shipped)

    def _shipped_without_calls(self, outputs: list[RenderedOutput]) -> Iterator[_Fit]:
        """Of the formats that have no calls."""
        for shipped in self._formats:
            syntax = Syntax(shipped.reasoning, None)
            if shipped.calls is None and self._has_the_block(syntax) and reads_back(syntax, self._prompt, outputs):
                yield _Fit({"extends": shipped.name}, syntax, tag_accepts(syntax, self._prompt, outputs), shipped)

    def _has_the_block(self, syntax: Syntax) -> bool:
        """Whether its reasoning is the template's, as far as that shows any."""
        block, reasoning = self._frame.block, syntax.reasoning
        if block is None:
            return True
        if reasoning is None:
            return False
        shown = [output for output in self._outputs.values() if output.thought]
        if not shown:
            return block.closer == reasoning.closer
        before = shown[0].text.partition(shown[0].thought)[0]
        opens = (self._prompt + before).rstrip().endswith(reasoning.opener.strip())
        return opens and shown[0].text.partition(shown[0].thought)[2].lstrip().startswith(reasoning.closer)

    def _rank(self, fit: _Fit) -> tuple[int, ...]:
        """The best first. Many formats read another's calls as a variant, and some share their calls."""
        assert fit.shipped is not None
        marks = fit.shipped.prompt_marks
        owns_its_calls = fit.shipped.calls is not None and fit.shipped.calls.name == fit.shipped.name
        return (
            not fit.tag_accepts,
            not self._is_own_syntax(fit),
            "reasoning" in fit.keys,
            -sum(mark in self._renderings.whole_prompt for mark in marks),
            not owns_its_calls,
            -self._likeness(fit),
        )

    def _is_own_syntax(self, fit: _Fit) -> bool:
        """Whether the call is in a form that the format's tag writes, rather than one that it only forgives."""
        calls = fit.syntax.calls
        assert calls is not None
        layouts = [
            replace(layout, forms=tuple(form for form in layout.forms if form.in_tag)) for layout in calls.layouts
        ]
        strict = replace(calls, layouts=tuple(layout for layout in layouts if layout.forms))
        return reads_back(Syntax(fit.syntax.reasoning, strict), self._prompt, [self._outputs[CALL]])

    def _likeness(self, fit: _Fit) -> int:
        """How much of the format's first form stands in the call exactly, whitespace and all."""
        assert fit.syntax.calls is not None
        form, text = fit.syntax.calls.layouts[0].forms[0], self._outputs[CALL].text
        written = form.head.render(name=CALL.calls[0].name), form.tail.render()
        return sum(len(each) if each in text else -len(each) for each in written)

    def _is_as_good(self, fit: _Fit, best: _Fit) -> bool:
        return fit.tag_accepts or self._is_own_syntax(fit) or not best.tag_accepts

    # Derived formats

    def _derived_fit(self) -> _Fit | None:
        """The first candidate whose tag accepts the outputs; failing that, the first that reads them."""
        tables = islice(call_tables(self._outputs, self._frame, self._renderings.call_id), _MOST_CANDIDATES)
        fits = (self._fit(self._derived_keys() | {"calls": table}, list(self._outputs.values())) for table in tables)
        first = None
        for fit in islice(filter(None, fits), _MOST_TAGS):
            if first and _codec(fit) is not _codec(first):
                break  # it would take the text around the arguments for markers, and so forgive less
            if fit.tag_accepts:
                return fit
            first = first or fit
        return first

    def _derived_keys(self) -> Json:
        frame = self._frame
        keys: Json = {"request_fields": {"spaces_between_special_tokens": False}}
        if frame.block:
            keys["reasoning"] = frame.block._asdict()
            if frame.joiner:
                keys["reasoning"]["reopens"] = True
        if frame.answer_openers:
            optional = {"joiner": frame.joiner, "end": frame.answer_end, "always": frame.answer_always}
            keys["answer"] = {"opener": frame.answer_openers, "closer": frame.answer_closers}
            keys["answer"] |= {key: value for key, value in optional.items() if value}
        return keys

    def _fit(self, keys: Json, outputs: list[RenderedOutput]) -> _Fit | None:
        loaded = self._load(keys)
        if loaded is None:
            return None
        syntax = Syntax(loaded.reasoning, loaded.calls)
        if not reads_back(syntax, self._prompt, outputs):
            return None
        return _Fit(keys, syntax, tag_accepts(syntax, self._prompt, outputs))

    def _load(self, keys: Json) -> Format | None:
        try:
            return Catalog.builtin().extended({_FILE: format_file(keys)}).formats[NAME]
        except ConfigError:
            return None

    # The result

    def _learned(self, fit: _Fit, beaten: set[Part], why_no_calls: str) -> Learned:
        keys, reasoning = dict(fit.keys), fit.syntax.reasoning
        is_shipped = fit.shipped is not None and "reasoning" not in keys
        if reasoning:
            block = ReasoningMarkers(reasoning.opener, reasoning.closer)
            facts = thinking_facts(self._renderings, block, reasoning if is_shipped else None)
            keys["reasoning"] = keys.get("reasoning", {}) | facts
        if reasoning and is_shipped:
            keys["reasoning"]["names"] = {engine: names for engine, names in reasoning.names.items() if names}
        sample = self._outputs[CALL if fit.syntax.calls else ANSWER].text
        with_sample = keys | {"sample": sample.replace(THOUGHT, "Need data.").replace(TEXT, "Here it is.")}
        loaded = self._load(with_sample)
        if loaded:
            keys = with_sample
        else:
            loaded = self._load(keys)
        if loaded is None:
            return Learned("what the template shows makes no valid format file")
        learned_reasoning = loaded.reasoning
        if learned_reasoning and reasoning and is_shipped:  # an engine's quirks go by this name
            learned_reasoning = replace(learned_reasoning, name=reasoning.name, slips=reasoning.slips)

        summary = self._summary(fit, is_shipped, why_no_calls)
        return Learned(
            summary=summary,
            reasoning=learned_reasoning,
            calls=fit.syntax.calls if fit.shipped else loaded.calls,
            text=format_file(keys, self._remarks(fit, summary)),
            shows_reasoning=self._frame.block is not None or fit.syntax.answer is not None,
            tag_accepts=fit.tag_accepts,
            contradicted=frozenset(beaten | set(self._other_reasonings())),
        )

    def _other_reasonings(self) -> Iterator[Part]:
        for reasoning in (each.reasoning for each in self._formats if each.reasoning):
            has_other_frame = reasoning.framing.answer is not None and not self._frame.answer_openers
            if has_other_frame or not self._has_the_block(Syntax(reasoning, None)):
                yield reasoning

    def _summary(self, fit: _Fit, has_shipped_reasoning: bool, why_no_calls: str) -> str:
        reasoning, calls = fit.syntax.reasoning, fit.syntax.calls
        if self._frame.block is None and not (reasoning and fit.syntax.answer):
            found = ["the template shows no reasoning"]
        elif reasoning and has_shipped_reasoning:
            found = [f"reasoning as in {reasoning.name}"]
        else:
            found = ["reasoning derived from the template"]
        if calls is None:
            found.append(why_no_calls)
        elif fit.shipped:
            found.append(f"calls as in {calls.name}")
        else:
            found.append("calls derived from the template")
        if not fit.tag_accepts:
            found.append("no structural tag, since it would refuse what the template writes")
        return "; ".join(found)

    def _remarks(self, fit: _Fit, summary: str) -> list[str]:
        halves = {"reasoning_parser": fit.syntax.reasoning, "tool_parser": fit.syntax.calls}
        rules = [f"`{setting} NAME`" for setting, half in halves.items() if half]
        if not fit.tag_accepts:
            rules.append("`structural_tag off`")
        remarks = [
            f"Learned from the engine's chat template: {summary}.",
            f"To keep it, save it as NAME{FORMAT_SUFFIX} in the folder of rules, and write there: {', '.join(rules)}.",
        ]
        if self._stops:
            remarks.append(f"A turn ends with {' or '.join(map(repr, self._stops))}, where the engine should stop.")
        return remarks
