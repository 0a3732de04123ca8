"""Every kind of store keeps the same bounds."""

import asyncio
import contextlib
import json
import sqlite3

import pytest

from sidecar.errors import SidecarError
from sidecar.store import open_store
from tests.store.support import ANN, HOUR, held, items, save, unlimited


@pytest.fixture(params=["memory", "file", "redis"])
def opened(request, open_at, tmp_path):
    where = {"memory": None, "file": f"sqlite:{tmp_path}/a.db"}.get(request.param)
    if request.param == "redis":
        where = request.getfixturevalue("redis_server").url
    return lambda **bounds: open_at(where, **bounds)


async def test_what_was_used_longest_ago_goes_first(opened):
    store = opened(size=35_000)
    for name in "abc":
        assert await save(store, name, name * 10_000)
    await held(store, "a")
    await save(store, "d", "d" * 10_000)
    assert await held(store, "abcd") == ["a", "c", "d"]


async def test_one_response_cannot_push_out_all_the_others(opened):
    store = opened(size=35_000)
    await save(store, "a", "Hi")
    assert not await save(store, "b", "b" * 30_000)
    assert await held(store, "ab") == ["a"]


async def test_a_turn_stores_only_what_it_added(opened):
    store, texts = opened(size=800_000), [f"{number:03}" * 1000 for number in range(50)]
    names = [str(turn) for turn in range(50)]
    for turn, name in enumerate(names):  # 4.8 MB, if each were stored whole
        await save(store, name, *texts[: turn + 1], tools=["t" * 20_000])
    assert await held(store, names) == names
    assert (await store.conversation(ANN, "49", unlimited)).input == items(*texts)
    assert json.loads(bytes((await store.response(ANN, "0", unlimited))["tools"])) == ["t" * 20_000]


async def test_a_response_expires(opened):
    store = opened(seconds=0.01)
    assert await save(store, "a", "Hi")
    await asyncio.sleep(0.03)
    assert await held(store, "a") == []


async def test_deleting_frees_room(opened):
    store = opened(size=12_000)
    await save(store, "a", "a" * 5000)
    for _ in range(3):
        await save(store, "b", "b" * 5000)
        assert (await store.delete(ANN, "b"), await store.delete(ANN, "b")) == (True, False)
    assert await held(store, "ab") == ["a"]


async def test_a_response_that_is_only_retrieved_keeps_its_input(opened):
    store = opened(size=35_000)
    for name in "abc":
        await save(store, name, name * 10_000)
    await store.response(ANN, "a", unlimited)
    await save(store, "d", "d" * 10_000)
    assert await held(store, "abcd") == ["a", "c", "d"]


async def test_room_is_asked_for_before_anything_is_read_and_a_repeated_block_counts_each_time(opened):
    store, asked = opened(), []
    await save(store, "a", *["a" * 10_000] * 5)
    await store.conversation(ANN, "a", asked.append)
    assert 50_000 < sum(asked) < 53_000


async def test_the_default_store_holds_forty_conversations_of_a_megabyte(open_at):
    store, names = open_at(None), [f"{number:02}" for number in range(40)]
    for name in names:
        await save(store, name, name * 2**19)
    assert await held(store, names) == names


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [("PRAGMA user_version = 2", "schema version 2"), ("PRAGMA application_id = 0", "another program's")],
)
def test_a_database_that_is_not_this_sidecars_is_refused(tmp_path, spoil, cause):
    store = open_store(f"sqlite:{tmp_path}/a.db", None, HOUR, None)
    store.check()
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as db:
        db.execute(spoil)
    with pytest.raises(SidecarError, match=cause):
        store.check()


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("sqlite:{folder}/notes.txt", "not a database"),
        ("sqlite:{folder}/nowhere/a.db", "No such file"),
        ("sqlite:", "must be sqlite:PATH"),
        ("postgres://ann:secret@127.0.0.1", "must be sqlite:PATH"),
        ("redis://ann:secret@127.0.0.1:port", "bad port"),
    ],
)
def test_a_bad_setting_names_its_cause(tmp_path, where, cause):
    (tmp_path / "notes.txt").write_text("Not to be lost. " * 50)
    with pytest.raises(SidecarError, match=cause) as error:
        open_store(where.format(folder=tmp_path), None, HOUR, None).check()
    assert "secret" not in str(error.value)
    assert (tmp_path / "notes.txt").read_text() == "Not to be lost. " * 50
