"""Runs one target on many inputs, and keeps one small input for each place at which it failed."""

import json
import signal
import traceback
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple, Protocol

MOST_CPU_SECONDS = 2.0  # for one input


class Case(NamedTuple):
    setup: Hashable
    text: str


class Target(Protocol):
    def case(self, chance: Random) -> Case: ...

    def check(self, case: Case) -> str:
        """A word for what became of the input. Any exception is a finding."""


@dataclass
class Finding:
    case: Case
    error: str
    count: int = 0


@dataclass
class Report:
    outcomes: Counter[str] = field(default_factory=Counter)
    findings: dict[str, Finding] = field(default_factory=dict)


def run(target: Target, inputs: int, seed: int, report: Report) -> None:
    """Fills `report` as it goes, so that a run which is interrupted has one too."""
    chance, seen = Random(seed), set()
    signal.signal(signal.SIGVTALRM, _interrupt)
    while len(seen) < inputs:
        case = target.case(chance)
        if hash(case) in seen:
            continue
        seen.add(hash(case))
        outcome = _attempt(target, case)
        if isinstance(outcome, str):
            report.outcomes[outcome] += 1
            continue
        place = _place_of(outcome)
        if place not in report.findings:
            small = _shrunk(target, case, place)
            report.findings[place] = Finding(small, repr(_attempt(target, small)))
            print(f"{place}\n  {report.findings[place].error[:400]}\n  {small!a}", flush=True)
        report.findings[place].count += 1
        report.outcomes["FAILED"] += 1


def _interrupt(*_: object) -> None:
    raise TimeoutError(f"one input took {MOST_CPU_SECONDS:g} s of CPU")


def _attempt(target: Target, case: Case) -> str | Exception:
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_CPU_SECONDS)
    try:
        return target.check(case)
    except Exception as error:
        return error
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _place_of(error: Exception) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/lib/python" not in frame.filename]
    places = (f"{'/'.join(frame.filename.split('/')[-2:])}:{frame.lineno}" for frame in frames[-2:])
    return f"{type(error).__name__} at {' > '.join(places)}"


def _shrunk(target: Target, case: Case, place: str) -> Case:
    while True:
        for text in _smaller_texts(case.text):
            outcome = _attempt(target, case._replace(text=text))
            if isinstance(outcome, Exception) and _place_of(outcome) == place:
                case = case._replace(text=text)
                break
        else:
            return case


def _smaller_texts(text: str) -> Iterator[str]:
    try:
        pruned = [json.dumps(value, separators=(",", ":")) for value in _pruned(json.loads(text))]
    except ValueError:
        pruned = []
    if pruned:
        yield from (each for each in pruned if len(each) < len(text))
        return
    size = len(text) // 2
    while size:
        yield from (text[:at] + text[at + size :] for at in range(0, len(text), max(size // 4, 1)))
        size //= 2


def _pruned(value: Any) -> Iterator[Any]:
    """The value without one of its parts, at any depth."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield {key: kept for key, kept in value.items() if key != name}
            yield from ({**value, name: less} for less in _pruned(member))
    elif isinstance(value, list):
        for at, entry in enumerate(value):
            yield [*value[:at], *value[at + 1 :]]
            yield from ([*value[:at], less, *value[at + 1 :]] for less in _pruned(entry))
