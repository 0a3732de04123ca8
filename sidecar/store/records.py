"""What is kept of a response, and under which keys.

Each turn of a conversation repeats the one before it. So its items are cut into blocks, at places that depend only on
what came before, and a block's key is made from its content. A later turn finds the earlier blocks there, and adds its
own. Each response's record lists all its blocks, so it is read in two steps however long the conversation is, and it
outlives the deletion of the responses before it.
"""

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.store.backend import StoreError

BLOCK_BYTES = 8 * 1024
RECORD_START = b"\x94"
"""The first byte of every record: MessagePack's array of four. A block is JSON, and never starts with it."""


class Owner:
    """Whoever holds one API key, or none. Every key in the store depends on it, so owners share no entry."""

    def __init__(self, api_key: str) -> None:
        self._secret = hashlib.sha256(api_key.encode(errors="surrogatepass")).digest()

    def response_key(self, response_id: str) -> str:
        return self._key(b"r", response_id.encode())

    def block_key(self, block: bytes) -> str:
        return self._key(b"b", block)

    def reasoning_key(self, turn_digest: bytes) -> str:
        return self._key(b"t", turn_digest)

    def _key(self, kind: bytes, content: bytes) -> str:
        digest = hashlib.sha256(self._secret + kind)
        digest.update(content)
        return digest.hexdigest()[:32]


class StoredRecord(msgspec.Struct, array_like=True):
    members: dict[str, bytes]
    """Of the response object, as JSON."""
    long_members: dict[str, str]
    """The keys of the blocks that hold its long echoes, such as `tools`."""
    input_blocks: list[str]
    last_input: bytes
    """The items after the last full block."""


_RECORD = msgspec.msgpack.Decoder(StoredRecord)


def pack(owner: Owner, members: dict[str, bytes], items: Sequence[Raw]) -> tuple[bytes, dict[str, bytes]]:
    """A response's record, and its blocks by their keys."""
    blocks: dict[str, bytes] = {}

    def add_block(block: bytes) -> str:
        key = owner.block_key(block)
        blocks[key] = block
        return key

    is_long = [name for name, value in members.items() if len(value) >= BLOCK_BYTES and name != "output"]
    long_members = {name: add_block(members.pop(name)) for name in is_long}
    input_blocks, waiting, size = [], [], 0
    for item in items:
        waiting.append(item)
        size += len(item)
        if size >= BLOCK_BYTES:
            input_blocks.append(add_block(jsonio.dumps(waiting)))
            waiting, size = [], 0
    return msgspec.msgpack.encode(StoredRecord(members, long_members, input_blocks, jsonio.dumps(waiting))), blocks


def read_record(value: bytes) -> StoredRecord:
    try:
        return _RECORD.decode(value)
    except msgspec.DecodeError:
        raise StoreError("a stored response is damaged") from None


def blocks_listed(value: bytes) -> set[str]:
    """For migrating a store of release 0.2, in which only a record itself says which blocks it holds."""
    try:
        record = read_record(value)
    except StoreError:
        return set()
    return {*record.input_blocks, *record.long_members.values()}
