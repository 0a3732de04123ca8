import gzip
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.commands.repair import files
from tests.support.serving import PATIENCE, ROOT

BROKEN = '{"messages": [{"role": "assistant", "content": "<think>Hm.</think>天 😀"}]}'.encode()
MENDED = '{"messages":[{"role":"assistant","content":"天 😀","reasoning_content":"Hm.","reasoning":"Hm."}]}'.encode()
PLAIN = b'{ "messages" : [{"role": "assistant", "content": "caf\\u00e9"}], "score": 1.50 } '


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def repair(tmp_path):
    def run(data, *options, output="out.jsonl"):
        (tmp_path / "in.jsonl").write_bytes(data)
        result = CliRunner().invoke(main, ["repair", "in.jsonl", "--model", "Qwen/Qwen3-8B", "-o", output, *options])
        assert (tmp_path / "in.jsonl").read_bytes() == data
        return result, (tmp_path / output).read_bytes() if (tmp_path / output).is_file() else None

    return run


def test_it_mends_what_it_can_copies_the_rest_and_counts(repair):
    others = [PLAIN, b"", b'{"cut": "sho', MENDED, b'{"other": 1}', b"[1]", b'{"a": "\xff"}', b"[" * 100_000]
    result, written = repair(b"\n".join([BROKEN, *others]))

    assert written == b"\n".join([MENDED, *others])
    assert result.exit_code == 0
    assert result.stdout.split("\n") == [
        "8 rows written to out.jsonl",
        "  1 repaired (1 reasoning blocks, 0 tool calls)",
        "  1 already split",
        "  1 with no markers",
        "  4 unreadable",
        "  1 with no assistant turn",
        "",
    ]
    assert result.stderr.split("\n")[:4] == [
        "in.jsonl: line 4: copied as it is: not JSON (column 9: Unterminated string starting)",
        "in.jsonl: line 7: copied as it is: not a JSON object",
        "in.jsonl: line 8: copied as it is: not UTF-8 (byte 8)",
        "in.jsonl: line 9: copied as it is: nested too deeply",
    ]
    assert repair(written)[1] == written


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_line_ends_stay_and_the_output_is_utf_8(repair, encoding, end, pack):
    data = end.join([BROKEN, b"", PLAIN, b""]).decode().encode(encoding)

    assert repair(pack(data))[1] == end.join([MENDED, b"", PLAIN, b""])


@pytest.mark.parametrize("text", ["The tag </think> ends it.", "<think></think>a</think>b"])
def test_an_unclear_row_is_left_alone_and_reported(repair, text):
    row = json.dumps({"role": "assistant", "content": text}).encode()
    result, written = repair(row)

    assert written == row
    assert "line 1: left as it is" in result.stderr
    assert "1 unclear" in result.stdout


def test_the_output_is_gzipped_when_its_name_says_so(repair):
    assert gzip.decompress(repair(BROKEN, output="out.jsonl.gz")[1]) == MENDED


@pytest.mark.parametrize(
    "value", [b"0.10000000000000000001", b"123456789012345678901234567890", b"1e400", b"NaN", b'"\\ud800"']
)
def test_the_rest_of_a_mended_row_keeps_its_values(repair, value):
    _, written = repair(b'{"x":%b,%b' % (value, BROKEN[1:]))

    assert written == b'{"x":%b,%b' % (value, MENDED[1:])


def test_a_line_too_long_to_hold_is_copied_in_pieces(repair, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE", 200)
    result, written = repair(b"x" * 1000 + b"\n" + BROKEN + b"\noops")

    assert written == b"x" * 1000 + b"\n" + MENDED + b"\noops"
    assert "line 1: copied as it is: longer than" in result.stderr
    assert "line 3: " in result.stderr


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_it_never_writes_over_its_input(repair, tmp_path, link):
    (tmp_path / "in.jsonl").touch()
    if link:
        link("in.jsonl", "same.jsonl")
    result, _ = repair(BROKEN, output="same.jsonl" if link else "./in.jsonl")

    assert result.exit_code == 1
    assert "this is the input" in result.stderr


@pytest.mark.parametrize(
    ("data", "says"),
    [(gzip.compress((BROKEN + b"\n") * 5000)[:-20], "cannot be read to its end"), (b"PAR1\0\0", "a Parquet file")],
    ids=["cut gzip", "parquet"],
)
def test_a_failure_leaves_the_old_output_and_no_draft(repair, tmp_path, data, says):
    (tmp_path / "out.jsonl").write_bytes(b"old")
    result, written = repair(data)

    assert (result.exit_code, written) == (1, b"old")
    assert says in result.stderr
    assert sorted(os.listdir()) == ["in.jsonl", "out.jsonl"]


@pytest.mark.parametrize(("output", "says"), [("no/out.jsonl", "cannot be written"), (".", "must be a file")])
def test_a_bad_output_is_named(repair, output, says):
    result, _ = repair(BROKEN, output=output)

    assert result.exit_code == 1
    assert says in result.stderr


@pytest.mark.parametrize(
    ("data", "options", "says"),
    [
        (b'{"completion": "x"}', [], "Name the text with --field"),
        (b'{"completion": "x"}', ["--field", "text"], "in the field `text`"),
        (b'{"chosen": "x"}', ["--field", "chosen", "--field", "rejcted"], "in the field `rejcted`"),
        (b'[{"messages": [', [], "Expected a JSON array of objects"),
        (b'["a", "b"]', [], "Expected a JSON array of objects"),
        (b"prompt,reply\n" * 500, [], "500 of its 500 lines cannot be read"),
        (b"", [], "it is empty"),
    ],
    ids=range(7),
)
def test_finding_nothing_to_look_at_gets_one_message_and_leaves_the_output(repair, tmp_path, data, options, says):
    (tmp_path / "out.jsonl").write_bytes(b"old")
    result, written = repair(data, *options)

    assert (result.exit_code, written) == (1, b"old")
    (message,) = result.stderr.strip().splitlines()
    assert says in message


def test_a_named_field_and_one_reasoning_field(repair):
    _, written = repair(b'{"text": "<think>Hm.</think>Hi"}', "--field", "text", "--reasoning-field", "reasoning")

    assert written == b'{"text":"Hi","reasoning":"Hm."}'


def test_tools_from_a_request_find_calls_that_have_no_marker(repair, tmp_path):
    (tmp_path / "request.json").write_text('{"tools": [{"type": "function", "function": {"name": "f"}}]}')
    (tmp_path / "my.rules").write_text("tool_parser pythonic")
    row = b'{"role": "assistant", "content": "[f(a=1)]"}'

    assert repair(row, "--rules", "my.rules")[1] == row
    [call] = json.loads(repair(row, "--rules", "my.rules", "--tools", "request.json")[1])["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"a": 1}


@pytest.mark.parametrize("output", ["no/../in.jsonl", "in.jsonl/../in.jsonl", "no/../request.json", "my.rules"])
def test_no_spelling_of_the_output_reaches_a_file_that_is_read(repair, tmp_path, output):
    texts = {"request.json": '{"tools": [{"name": "f"}]}', "my.rules": "# none"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    result, _ = repair(BROKEN, "--rules", ".", "--tools", "request.json", output=output)

    assert result.exit_code == 1 and "this is the input" in result.stderr
    assert {name: (tmp_path / name).read_text() for name in texts} == texts


def test_a_long_run_of_unreadable_lines_is_copied_and_summed_up(repair):
    result, written = repair(b"starting\n" * 500 + BROKEN)

    assert (result.exit_code, written) == (0, b"starting\n" * 500 + MENDED)
    assert result.stderr.count("copied as it is") == 100 and "line 500: the last of 400 more" in result.stderr


@pytest.mark.parametrize(("data", "output"), [(None, "o"), (b"PAR1", "o"), (b"x", "o"), (BROKEN, "no\x1b]0;/o")])
def test_file_names_reach_the_terminal_escaped(tmp_path, data, output):
    if data:
        (tmp_path / "in\x1b]0;").write_bytes(data)
    result = CliRunner().invoke(main, ["repair", "in\x1b]0;", "--model", "hermes", "-o", output])

    assert "\x1b" not in result.output and "\\x1b]0;" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_leaves_the_old_output_and_no_draft(tmp_path, number):
    (tmp_path / "out.jsonl").write_bytes(b"old")
    command = [
        sys.executable,
        "-m",
        "sidecar",
        "repair",
        "/dev/stdin",
        "--model",
        "hermes",
        "-o",
        tmp_path / "out.jsonl",
    ]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        deadline = time.monotonic() + PATIENCE
        while len(os.listdir()) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        process.send_signal(number)
        assert process.wait(PATIENCE) == 128 + number
    assert (os.listdir(), (tmp_path / "out.jsonl").read_bytes()) == (["out.jsonl"], b"old")


@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o644, 0o600), (0o700, 0o700)])
def test_nobody_can_read_the_output_who_could_not_read_the_input(repair, tmp_path, before, after):
    (tmp_path / "in.jsonl").touch(0o600)
    if before:
        (tmp_path / "out.jsonl").touch(before)
    _, written = repair(BROKEN)

    assert written == MENDED
    assert (tmp_path / "out.jsonl").stat().st_mode & 0o777 == after


@pytest.mark.parametrize(("first_line", "cause"), [(b"```json", "a Markdown fence"), (b"// export", "a comment")])
def test_a_line_that_hides_an_array_is_named(repair, first_line, cause):
    result, written = repair(first_line + b"\n" + json.dumps([json.loads(BROKEN)], indent=1).encode())

    assert written is None
    assert f"The first is line 1: {cause}" in result.stderr
