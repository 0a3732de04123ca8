"""Files that are not JSONL, several fields, and lists of texts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.commands.repair import Mender, Splitter, documents, repair_file
from sidecar.rules import parse_rules

SPLITTER = Splitter.for_model("Qwen/Qwen3-8B", parse_rules({}))
BROKEN = b'{"role": "assistant", "content": "<think>a } \\" {</think>Hi"}'
MENDED = b'{"role":"assistant","content":"Hi","reasoning":"a } \\" {"}'
PLAIN = b'{\n    "role" : "assistant",\n    "content": "caf\\u00e9", "score": [1.50, NaN]\n  }'
CALL = '<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'


@pytest.fixture
def repaired(tmp_path):
    def run(data):
        warnings = []
        (tmp_path / "in").write_bytes(data)
        mender = Mender(SPLITTER, reasoning_fields=["reasoning"])
        counts = repair_file(tmp_path / "in", tmp_path / "out", mender, lambda *warning: warnings.append(warning))
        return (tmp_path / "out").read_bytes(), counts, warnings

    return run


def mended(row, *fields):
    mender = Mender(SPLITTER, fields, ["reasoning"])
    mender.mend(row)
    once = json.dumps(row)
    assert not mender.mend(row).mended and json.dumps(row) == once
    return row


@pytest.mark.parametrize(
    "layout", [b"[%b,%b,%b]", b'\n[\r\n  %b,\r\n  "{", null,\n  %b ,\n  %b\n]\n', b"[[%b],\n[%b,%b]]"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_the_mended_rows_of_an_array_change(repaired, layout, encoding):
    written, counts, warnings = repaired((layout % (BROKEN, PLAIN, BROKEN)).decode().encode(encoding))

    assert written == layout % (MENDED, PLAIN, MENDED)
    assert (counts.rows, counts.mended, warnings) == (3, 2, [])


def test_indented_objects_are_rows_too(repaired):
    assert repaired(PLAIN + b"\n" + BROKEN)[0] == PLAIN + b"\n" + MENDED


def test_a_bad_row_of_an_array_is_copied_and_named_by_its_line(repaired):
    written, _, warnings = repaired(b'[\n%b,\n{"a": oops},\n%b]' % (PLAIN, BROKEN))

    assert written == b'[\n%b,\n{"a": oops},\n%b]' % (PLAIN, MENDED)
    assert [(line, text[:25]) for line, text in warnings] == [(6, "copied as it is: not JSON")]


@pytest.mark.parametrize("rest", [b'{"role": "assis', b'{"a": "never closed},\n' + BROKEN + b"]", b"}" + BROKEN])
def test_an_array_that_breaks_off_loses_nothing(repaired, rest):
    written, counts, [(line, warning)] = repaired(b"[%b,\n%b" % (BROKEN, rest))

    assert written == b"[%b,\n%b" % (MENDED, rest)
    assert (line, counts.unreadable) == (2, 1) and "with the rest of the file" in warning


def test_jsonl_after_a_line_of_a_log_is_still_read_as_lines(repaired):
    assert repaired(b'[INFO] "starting\n' + BROKEN)[0] == b'[INFO] "starting\n' + MENDED


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.text('{}"\\\n'), st.text('{}[]"\\\n'))), st.integers(1, 9), st.text('{}"\\\n'))
def test_rows_are_found_wherever_the_reads_end(rows, size, damage):
    def pieces(data):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(documents, "_BATCH", 1)
            return list(documents.pieces_of(iter([data[at : at + size] for at in range(0, len(data), size)])))

    data = json.dumps(rows, indent=1).encode()
    damaged = data[: len(data) // 2] + damage.encode() + data[len(data) // 2 :]

    assert [json.loads(each.data) for each in pieces(data) if each.kind is not documents.PieceKind.BETWEEN] == rows
    assert b"".join(each.data for each in pieces(damaged)) == damaged


def test_two_texts_of_one_object_each_keep_their_own_reasoning():
    row = {"chosen": "<think>Good.</think>4", "rejected": "<think>Bad.</think>5", "reasoning": "a grader's"}

    assert mended(row, "chosen", "rejected") == {
        "chosen": "4",
        "chosen_reasoning": "Good.",
        "rejected": "5",
        "rejected_reasoning": "Bad.",
        "reasoning": "a grader's",
    }


def test_fields_that_hold_messages_are_mended_in_place():
    row = {name: [{"role": "assistant", "content": f"<think>{name}</think>Hi"}] for name in ("chosen", "rejected")}

    assert mended(row, "chosen", "rejected") == {
        name: [{"role": "assistant", "content": "Hi", "reasoning": name}] for name in ("chosen", "rejected")
    }


def test_lists_of_texts_get_lists_of_the_same_shape():
    row = mended({"resps": [["<think>A</think>1", "2"], [7, f"<think>B</think>{CALL}"]]}, "resps")

    assert row["resps"] == [["1", "2"], [7, ""]]
    assert row["resps_reasoning"] == [["A", None], [None, "B"]]
    assert row["resps_tool_calls"][0] == [None, None]
    assert row["resps_tool_calls"][1][1][0]["function"] == {"name": "f", "arguments": "{}"}


def test_a_number_picks_one_of_the_texts():
    row = mended({"resps": ["<think>A</think>1", "<think>B</think>2"]}, "resps.1")

    assert row == {"resps": ["<think>A</think>1", "2"], "resps_reasoning": [None, "B"]}


@pytest.mark.parametrize("taken", ["mine", ["mine", "too"], {"a": 1}])
def test_a_member_that_is_in_the_way_is_not_overwritten(taken):
    row = {"resps": ["<think>A</think>1"], "resps_reasoning": taken}

    assert mended(json.loads(json.dumps(row)), "resps") == row


def test_a_models_slip_is_not_mended():
    row = {"text": '<tool_call>\n{"name": "F", "arguments": {}}\n</tool_call>', "tools": [{"name": "f"}]}

    assert mended(row, "text")["tool_calls"][0]["function"]["name"] == "F"
