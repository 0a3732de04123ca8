"""Spellings that the sidecar's parser reads and SGLang 1.0.1's drops, so a tag allows them only before the first."""

import pytest

from tests.formats.grammar import accepts
from tests.formats.wire import WRITERS
from tests.schema.support import holding, tag_for

SCHEMA = holding({"type": "boolean"})


@pytest.mark.parametrize(
    ("name", "dropped"),
    [
        ("harmony", '<|channel|>commentary to=functions.f<|message|>{"v": true}'),
        ("harmony", '<|channel|>analysis to=functions.f <|constrain|>json<|message|>{"v": true}'),
        ("harmony", ' to=functions.f<|channel|>commentary <|constrain|>json<|message|>{"v": true}'),
        ("mistral", '[TOOL_CALLS][{"name": "f", "arguments": {"v": true}}]'),
        ("mistral", '[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"v": true}'),
        ("glm45", "<tool_call>f<arg_key>v</arg_key><arg_value>true</arg_value></tool_call>"),
        ("harmony", '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"v": true}<|end|>'),
        ("llama3_json", ' {"name": "f", "parameters": {"v": true}}'),
        ("pythonic", "[f(v=true)]"),
    ],
)
def test_the_tag_allows_only_what_its_reader_reads(name, dropped):
    ours, theirs = (tag_for(name, SCHEMA, read_by=reader) for reader in (None, "sglang"))
    assert (accepts(ours, dropped), accepts(theirs, dropped)) == (True, False)
    assert accepts(theirs, WRITERS[name]([("f", {"v": True})]))
