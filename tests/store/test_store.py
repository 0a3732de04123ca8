"""Every kind of store keeps the same bounds."""

import asyncio
import contextlib
import json
import sqlite3

import pytest
from msgspec import Raw

from sidecar.errors import SidecarError
from sidecar.store import Owner, open_store

ANN = Owner("ann")
HOUR = 3600


@pytest.fixture(params=["memory", "file", "redis"])
async def opened(request, tmp_path):
    where = {"memory": None, "file": f"sqlite:{tmp_path}/a.db"}.get(request.param)
    if request.param == "redis":
        where = request.getfixturevalue("redis_server").url
    async with contextlib.AsyncExitStack() as stack:

        def open_one(size=None, seconds=HOUR):
            store = open_store(where, size, seconds, None)
            stack.push_async_callback(store.close)
            return store

        yield open_one


def items(*texts):
    return [Raw(json.dumps({"role": "user", "content": text}).encode()) for text in texts]


async def save(store, name, *texts, **members):
    return await store.save(ANN, {"id": name, "output": [], **members}, items(*texts))


async def held(store, names):
    return [name for name in names if await store.conversation(ANN, name)]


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
    assert (await store.conversation(ANN, "49")).input == items(*texts)
    assert json.loads(bytes((await store.response(ANN, "0"))["tools"])) == ["t" * 20_000]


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


async def test_a_file_is_private_and_is_made_again_if_it_is_removed(tmp_path):
    one, other = (open_store(None, None, HOUR, tmp_path) for _ in range(2))
    await save(one, "a", "Hi")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    for path in tmp_path.iterdir():
        path.unlink()
    await save(other, "b", "Hi")
    await save(one, "c", "Hi")
    assert await held(one, "abc") == await held(other, "abc") == ["b", "c"]
    await one.close()
    await other.close()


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
