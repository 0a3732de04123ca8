"""A request that works on the bare engine works at least as well through the sidecar.

Each case goes to an engine that has its own parsers, once bare and once through a sidecar with no rules.
"""

import asyncio
import uuid

import aiohttp
import pytest

from tests.real.differential import cases, routes
from tests.real.differential.compare import differences
from tests.real.differential.intended import INTENDED, TRANSLATED
from tests.real.differential.members import engines_members, loose_spellings
from tests.real.differential.replies import observe
from tests.real.setups import FOUR, say
from tests.support.serving import CHAT, Client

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
    asked = routes.other_routes(setup)
    replies = await compare(setup, serve, asked, "translate_apis off")
    refused = {case.path for case, reply in zip(asked, replies, strict=True) if reply.failed}
    assert refused <= {"/v1/embeddings", "/v1/nothing", "/version", "/model_info"}


async def test_translated_routes(setup, serve):
    await compare(setup, serve, [case for case in routes.other_routes(setup) if case.path.startswith(TRANSLATED)])


async def test_agents_histories(setup, serve):
    await compare(setup, serve, routes.agents_histories())


async def test_the_members_of_responses(setup, serve):
    await compare(setup, serve, routes.responses_members())


async def test_the_members_of_messages(setup, serve):
    await compare(setup, serve, routes.messages_members())


@pytest.mark.on(FOUR[3])
@pytest.mark.parametrize("path", [CHAT, *TRANSLATED])
async def test_the_caches_counts(setup, serve, path, stream):
    """Each side writes a long prompt to a cache of its own and then reads it, so these counts can be compared."""
    turns = [{"role": "user", "content": "Go on, please. " * 80 + say("Hm.", "</think>", "Hi there! How are you?")}]
    fields = {
        CHAT: {"messages": turns, "stop": ["there"], "stream_options": {"include_usage": True} if stream else None},
        routes.RESPONSES: {"input": turns},
        routes.MESSAGES: {"messages": turns, "stop_sequences": ["there"], "max_tokens": 60},
    }
    through = (await serve()).sidecar

    async def counts(client):
        body = {"model": setup.model, "stream": stream, "cache_salt": uuid.uuid4().hex, **fields[path]}
        replies = [observe(await client.ask(body, path)) for _ in range(2)]
        return {
            (turn, name): count
            for turn, reply in enumerate(replies)
            for name, count in reply.members.items()
            if "cache" in name and name.endswith("_tokens") and count
        }

    bare = await counts(Client(setup.url, through.session))
    assert {turn for turn, _ in bare} == {0, 1}
    assert (await counts(through)).items() >= bare.items()
