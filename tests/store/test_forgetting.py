"""What is deleted or has expired cannot be read from the store's files or from Redis."""

import asyncio
import random

import pytest

from sidecar.store import StoreError, open_store
from sidecar.store import sqlite as sqlite_store
from tests.responses.support import create
from tests.store.support import ANN, SqliteFile, held, save
from tests.support.engine import ScriptedEngine
from tests.support.serving import eventually, sidecar_for


@pytest.mark.parametrize("repeats", [1, 5000])
async def test_a_deleted_response_is_erased(open_at, place, repeats):
    store = open_at(place.url)
    await save(store, "kept", "Harmless. " * repeats)
    await save(store, "a", "My secret " * repeats, instructions="Our secret " * repeats)
    assert b"secret" in place.contents()
    await store.delete(ANN, "a")
    assert b"secret" not in place.contents()
    assert await held(store, ["kept"]) == ["kept"]


@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_shared_history_goes_with_the_last_response_that_holds_it(open_at, place, order):
    store, history = open_at(place.url), "My secret " * 1000
    await save(store, "a", history)
    await save(store, "b", history, "And?")
    await store.delete(ANN, order[0])
    assert await held(store, "ab") == [order[1]]
    await store.delete(ANN, order[1])
    assert b"secret" not in place.contents()


async def test_no_copy_stays_behind_in_a_page_that_was_rearranged(open_at, tmp_path):
    place, rng, kept = SqliteFile(tmp_path / "a.db"), random.Random(1), []
    store, deleted = open_at(place.url), []
    for number in range(600):
        kept.append(f"<{number}>")
        await save(store, kept[-1], kept[-1] * rng.choice([5, 20, 60, 150, 400, 2000]))
        while len(kept) > 40 and rng.random() < 0.5:
            deleted.append(kept.pop(rng.randrange(len(kept))))
            await store.delete(ANN, deleted[-1])
    contents = place.contents()
    assert [name for name in deleted if name.encode() in contents] == []


async def test_what_expires_is_erased_with_no_traffic(place):
    async with ScriptedEngine() as engine, sidecar_for(engine.url, store=place.url, store_seconds=0.3) as client:
        assert (await create(client, input="My secret " * 1000))["store"]
        await eventually(lambda: b"secret" not in place.contents())


async def test_what_has_expired_is_erased_at_a_stop(tmp_path):
    place = SqliteFile(tmp_path / "a.db")
    store = open_store(place.url, None, 0.01, None)
    await save(store, "a", "My secret")
    await asyncio.sleep(0.02)
    await store.close()
    assert b"secret" not in place.contents()


async def test_a_save_that_was_written_though_it_seemed_to_fail_is_erased(tmp_path, monkeypatch):
    place, put = SqliteFile(tmp_path / "a.db"), sqlite_store.SqliteBackend.put

    async def put_unconfirmed(*arguments):
        await put(*arguments)
        raise StoreError("no answer")

    monkeypatch.setattr(sqlite_store.SqliteBackend, "put", put_unconfirmed)
    store = open_store(place.url, None, 3600, None)
    assert not await save(store, "a", "My secret")
    await store.close()
    assert b"secret" not in place.contents()


async def test_much_that_expires_together_is_erased_in_steps_and_leaves_no_log(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_store, "SWEPT_BYTES", 100_000)
    backend = sqlite_store.SqliteBackend(tmp_path / "a.db", sqlite_store.Bounds(2**30, 0.001))
    for number in range(20):
        await backend.put(str(number), bytes(50_000), {})
    await asyncio.sleep(0.01)
    assert [await backend.sweep() for _ in range(11)] == [True] * 10 + [False]
    assert (tmp_path / "a.db-wal").stat().st_size == 0
    await backend.close()


async def test_redis_keeps_no_trace_of_what_is_deleted_or_pushed_out(open_at, redis_server):
    store = open_at(redis_server.url, size=35_000)
    for name in "abcde":
        await save(store, name, name * 10_000)
    for name in await held(store, "abcde"):
        await store.delete(ANN, name)
    assert redis_server.client.keys() == [b"sidecar:1:sizes"]
    assert redis_server.client.hgetall("sidecar:1:sizes") == {b"": b"0"}
