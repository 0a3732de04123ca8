"""A request that works on the bare engine works at least as well through the sidecar.

Each case goes to an engine that has its own parsers, once bare and once through a sidecar with no rules.
"""

import asyncio

import aiohttp
import pytest

from tests.real.differential import cases
from tests.real.differential.compare import differences
from tests.real.differential.intended import INTENDED, TRANSLATED
from tests.real.differential.members import engines_members, loose_spellings
from tests.real.differential.replies import observe
from tests.real.setups import FOUR
from tests.support.serving import Client

pytestmark = pytest.mark.on(FOUR[1], FOUR[3])
AT_ONCE = 12
SHOWN_FOR_A_CASE = 6


async def compare(setup, serve, all_cases, rules=None):
    """Fails on any loss. Returns the bare engine's replies."""
    caller, turns = await serve(rules), asyncio.Semaphore(AT_ONCE)

    async def ask(url, case, body):
        async with turns:
            return observe(await Client(url, session).ask(body, case.path, case.method))

    async def both(case):
        script = await asyncio.to_thread(setup.wishing, *case.wish.segments()) if case.wish else {}
        body = {"model": setup.model, **case.body, **script} if case.method == "POST" else None
        return await ask(setup.url, case, body), await ask(caller.url, case, body)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        replies = await asyncio.gather(*map(both, all_cases))
    report = []
    for case, (bare, through) in zip(all_cases, replies, strict=True):
        losses = [each for each in differences(case, bare, through) if not any(i.covers(each) for i in INTENDED)]
        if losses:
            report += [case.name, *(f"    {loss}" for loss in losses[:SHOWN_FOR_A_CASE])]
    if report:
        pytest.fail("\n".join(report), pytrace=False)
    return [bare for bare, _ in replies]


async def test_mixed_chats(setup, serve):
    chats = cases.mixed_chats(120)
    replies = await compare(setup, serve, chats)
    as_wished = sum(reply.said() == case.wish for case, reply in zip(chats, replies, strict=True))
    assert as_wished > len(chats) / 2, "the scripts do not reach the model, so the comparison proves little"


async def test_awkward_arguments(setup, serve):
    await compare(setup, serve, cases.awkward_arguments())


async def test_the_engines_own_members(setup, serve):
    await compare(setup, serve, engines_members(setup.kind))


async def test_loose_spellings(setup, serve):
    await compare(setup, serve, loose_spellings())


async def test_endings(setup, serve):
    await compare(setup, serve, cases.endings())


async def test_errors(setup, serve):
    await compare(setup, serve, cases.errors())


async def test_other_routes(setup, serve):
    asked = cases.other_routes(setup)
    replies = await compare(setup, serve, asked, "translate_apis off")
    refused = {case.path for case, reply in zip(asked, replies, strict=True) if reply.failed}
    assert refused <= {"/v1/embeddings", "/v1/nothing", "/version", "/model_info"}


async def test_translated_routes(setup, serve):
    await compare(setup, serve, [case for case in cases.other_routes(setup) if case.path.startswith(TRANSLATED)])
