"""A store that release 0.2 wrote. Its layout is spelled out here, with none of today's code."""

import contextlib
import hashlib
import json
import sqlite3
import time

import msgspec
import pytest

from tests.responses.support import ROUTE, create, key, user
from tests.store.support import SqliteFile
from tests.support.engine import ScriptedEngine
from tests.support.serving import sidecar_for

SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key TEXT UNIQUE, used REAL NOT NULL, size INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS entries_by_use ON entries (used);
CREATE TABLE IF NOT EXISTS contents (id INTEGER PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS total (size INTEGER NOT NULL);
INSERT INTO total SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM total);
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON entries BEGIN UPDATE total SET size = size + new.size; END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON entries BEGIN
    UPDATE total SET size = size - old.size;
    DELETE FROM contents WHERE id = old.id;
END;
PRAGMA application_id = 0x53434152;
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
"""
FIRST, SECOND = (f"resp_sc{digit * 32}" for digit in "12")
QUESTION, INSTRUCTIONS = user("My secret " * 1000), "Our secret " * 1000
ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}
ANN = key("ann")


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def key_of(kind, content):
    return hashlib.sha256(hashlib.sha256(b"Bearer ann").digest() + kind + content).hexdigest()[:32]


def entries_of(response_id, last_input):
    instructions, history = compact(INSTRUCTIONS), compact([QUESTION])
    members = {"id": compact(response_id), "output": compact([ANSWER])}
    record = [members, {"instructions": key_of(b"b", instructions)}, [key_of(b"b", history)], compact(last_input)]
    return {
        key_of(b"b", instructions): instructions,
        key_of(b"b", history): history,
        key_of(b"r", response_id.encode()): msgspec.msgpack.encode(record),
    }


def write_to_file(path, entries):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executescript(SCHEMA)
        for name, value in entries.items():
            row = (name, time.time(), len(value) + 200)
            added = db.execute("INSERT OR IGNORE INTO entries (key, used, size) VALUES (?, ?, ?)", row)
            if added.rowcount:
                db.execute("INSERT INTO contents VALUES (?, ?)", (added.lastrowid, value))


def write_to_redis(client, entries):
    now = time.time() * 1000
    for name, value in entries.items():
        client.zadd("sidecar:1:used", {f"sidecar:1:{name}": now})
        if client.set(f"sidecar:1:{name}", value, ex=3600, nx=True):
            client.hset("sidecar:1:sizes", f"sidecar:1:{name}", len(value) + 200)
            client.hincrby("sidecar:1:sizes", "", len(value) + 200)


def write(place, entries):
    if isinstance(place, SqliteFile):
        write_to_file(place.path, entries)
    else:
        write_to_redis(place.client, entries)


@pytest.fixture
async def engine():
    async with ScriptedEngine() as engine:
        yield engine


async def delete(client, response_id):
    assert (await client.ask(None, f"{ROUTE}/{response_id}", "DELETE", **ANN)).status == 200


async def test_it_opens_whole_and_forgets_what_is_deleted(engine, place):
    write(place, {f"{number:032}": b"[]" for number in range(150)})  # more than is migrated at once
    write(place, entries_of(FIRST, []))
    write(place, entries_of(SECOND, [ANSWER, user("And?")]))
    async with sidecar_for(engine.url, store=place.url) as client:
        retrieved = json.loads((await client.get(f"{ROUTE}/{FIRST}", **ANN)).data)
        assert retrieved == {"id": FIRST, "output": [ANSWER], "instructions": INSTRUCTIONS}
        await delete(client, FIRST)

        third = await create(client, ANN, input="So?", previous_response_id=SECOND)
        texts = [message["content"] for message in engine.requests[-1].json["messages"]]
        assert texts == [QUESTION["content"], "Hello", "And?", "Hello", "So?"]
        await delete(client, SECOND)
        await delete(client, third["id"])
        assert b"secret" not in place.contents()


async def test_a_response_that_it_writes_during_an_upgrade_outlives_the_one_before(engine, place):
    write(place, entries_of(FIRST, []))
    async with sidecar_for(engine.url, store=place.url) as client:
        await delete(client, (await create(client, ANN))["id"])
        write(place, entries_of(SECOND, [ANSWER, user("And?")]))
        await delete(client, FIRST)
        await create(client, ANN, previous_response_id=SECOND)
