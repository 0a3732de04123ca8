"""The store's section for reasoning."""

import asyncio

import pytest

from sidecar.store import Remembered, reasoning
from sidecar.store.memory import MemoryBackend
from tests.store.support import ANN, held, items, save, unlimited


@pytest.fixture(params=["memory", "file", "redis"])
def opened(request, open_at, tmp_path, monkeypatch):
    monkeypatch.setattr(reasoning, "WAIT_SECONDS", 10)
    where = {"memory": None, "file": f"sqlite:{tmp_path}/a.db"}.get(request.param)
    if request.param == "redis":
        where = request.getfixturevalue("redis_server").url
    return lambda **bounds: open_at(where, **bounds)


async def background_work():
    await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}))


async def remember(store, key, text):
    store.reasoning.remember(Remembered(key, text))
    await background_work()


async def test_it_is_there_at_once_and_the_last_one_wins(opened):
    store = opened()
    store.reasoning.remember(Remembered("a", "First."))
    assert await store.reasoning.recall(["b", "a"]) == {"a": "First."}
    await background_work()
    await remember(store, "a", "Später.")
    assert await store.reasoning.recall(["a"]) == {"a": "Später."}


async def test_it_keeps_to_its_share_and_pushes_out_no_response(opened):
    store = opened(size=35_000)
    for name in "abc":
        assert await save(store, name, name * 10_000)
    keys = [str(number) for number in range(15)]
    for key in keys:
        await remember(store, key, "x" * 3000)
    await remember(store, "too large", "x" * 5000)
    assert await held(store, "abc") == ["a", "b", "c"]
    assert list(await store.reasoning.recall([*keys, "too large"])) == keys[-2:]


async def test_it_expires(opened):
    store = opened(seconds=0.01)
    await remember(store, "a", "Hm.")
    await asyncio.sleep(0.03)
    assert await store.reasoning.recall(["a"]) == {}


async def test_it_cannot_be_read_or_deleted_as_a_response(opened):
    store, key = opened(), ANN.response_key("a")
    await remember(store, key, "Hm.")
    assert await store.response(ANN, "a", unlimited) is None
    assert not await store.delete(ANN, "a")
    assert await store.reasoning.recall([key]) == {key: "Hm."}


async def test_it_goes_with_its_response(opened):
    store = opened()
    assert await store.save(ANN, {"id": "a", "output": []}, items("Hi"), [Remembered("k", "Hm.")])
    assert list(await store.response(ANN, "a", unlimited)) == ["id", "output"]
    assert await store.reasoning.recall(["k"]) == {"k": "Hm."}
    assert await store.delete(ANN, "a")
    assert await store.reasoning.recall(["k"]) == {}


async def test_after_one_slow_look_up_none_waits_until_the_backend_is_well(open_at, monkeypatch):
    store, is_well, get = open_at(None), asyncio.Event(), MemoryBackend.get

    async def hang(backend, keys):
        await is_well.wait()
        return await get(backend, keys)

    await remember(store, "a", "Hm.")
    monkeypatch.setattr(MemoryBackend, "get", hang)
    monkeypatch.setattr(reasoning, "WAIT_SECONDS", 0.01)
    assert await store.reasoning.recall(["a"]) == {}
    with pytest.raises(StopIteration):  # it ends without suspending once
        store.reasoning.recall(["a"]).send(None)
    monkeypatch.setattr(reasoning, "WAIT_SECONDS", 10)
    is_well.set()
    await background_work()
    assert await store.reasoning.recall(["a"]) == {"a": "Hm."}


async def test_a_dead_store_is_a_miss_and_one_warning(open_at, redis_server, caplog):
    store = open_at(redis_server.url)
    await remember(store, "a", "Hm.")
    redis_server.stop()
    await remember(store, "b", "Hm.")
    assert await store.reasoning.recall(["a", "b"]) == {}
    await background_work()
    assert caplog.text.count("reasoning may not be restored") == 1
