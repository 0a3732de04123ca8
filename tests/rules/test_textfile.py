import json

import pytest

from sidecar.errors import SidecarError
from sidecar.loader.textfile import read_request

REQUEST = {"model": "m", "thinking": True, "stop": None, "messages": [{"role": "user", "content": "“It's” 天 😀"}]}


def read(tmp_path, data):
    (tmp_path / "request.json").write_bytes(data)
    return read_request(tmp_path / "request.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(REQUEST, indent="\t", ensure_ascii=False).replace("\n", "\r\n"),
        repr(REQUEST),
        "// a comment\n" + json.dumps(REQUEST).replace("true", "TRUE").replace("}]}", "},],}"),
    ],
    ids=["crlf", "python", "sloppy"],
)
def test_a_request_is_read_as_forgivingly_as_rules(tmp_path, text, encoding):
    assert json.loads(read(tmp_path, text.encode(encoding)).decode()) == REQUEST


def test_proper_json_is_left_exactly_as_it_is(tmp_path):
    assert read(tmp_path, b'{"a": 1.10, "b": NaN, "c": "\\ud800"}') == b'{"a": 1.10, "b": NaN, "c": "\\ud800"}'


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b" \n", "the file is empty"),
        (b"[1]", "expected a request as a JSON object"),
        (b'{"a": 1\n "b": 2}', "request.json:2:2: error: expected `,` or `}`"),
        (b'{"a": 1}\n{"a": 2}', "request.json:1:9: error: expected the end of the file"),
        ("{“a”: 1}".encode(), "request.json:1:2: error: curly quotes"),
        ('{"a": "é"}'.encode("latin-1"), "request.json:1:8: error: this is not UTF-8"),
        (b"[" * 5000 + b"]" * 5000, "nests more than 128 levels"),
    ],
    ids=range(7),
)
def test_refusals_name_the_cause(tmp_path, data, says):
    with pytest.raises(SidecarError) as raised:
        read(tmp_path, data)

    assert says in str(raised.value)
