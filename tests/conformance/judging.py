"""Replays canitoolcall's fixtures through a sidecar, under canitoolcall's own checks.

Each model gets a scripted engine with no parsers and a sidecar with no rule file, so only its name selects the format.
"""

from dataclasses import dataclass
from itertools import groupby

from canitoolcall.checks import run_checks
from canitoolcall.chunking import ChunkStrategy, split_text
from canitoolcall.fixtures import Fixture, load_families, load_fixtures
from canitoolcall.results import Observation, Status, worst_status

from tests.formats.replay import replay, request_for, served

STREAMS = ("one", "char:0", *(f"rand:{seed}:8" for seed in range(1, 6)))
PASSING = (Status.PASS, Status.SOFT_PASS)


@dataclass(frozen=True)
class Verdict:
    fixture: Fixture
    status: Status
    detail: str


async def judge(streams: tuple[str, ...] = STREAMS) -> list[Verdict]:
    """canitoolcall leaves streams by character out of a fixture's status. Here they count."""
    families, verdicts = load_families(), []
    for model, fixtures in groupby(sorted(load_fixtures(), key=_model), _model):
        async with served(model) as (engine, client):
            for fixture in fixtures:
                rows = run_checks(fixture, families[fixture.family], await _observe(engine, client, fixture, streams))
                status = worst_status(row.status for row in rows)
                verdicts.append(
                    Verdict(fixture, status, next(row.detail or "" for row in rows if row.status is status))
                )
    return verdicts


def _model(fixture: Fixture) -> str:
    return fixture.reference_model


async def _observe(engine, client, fixture: Fixture, streams: tuple[str, ...]) -> Observation:
    # A template adds no generation prompt only where the turn goes on after a tool result.
    body = request_for(_model(fixture), fixture.tools, fixture.thinking, after_tool=fixture.generation_prompt == "")
    text, finish = fixture.raw_output, "length" if fixture.truncated else "stop"
    whole, _ = await replay(engine, client, body, text, finish)
    streamed = {}
    for name in streams:
        streamed[name], _ = await replay(engine, client, body, split_text(text, ChunkStrategy.parse(name)), finish)
    return Observation(whole, streamed)
