import codecs
import json

import pytest

from sidecar.errors import ConfigError
from sidecar.loader import load
from tests.rules.support import EXAMPLE, rules, values


def refusal(path):
    with pytest.raises(ConfigError) as raised:
        load(path)
    return str(raised.value)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_as_people_save_them_load_the_same(tmp_path, encoding, line_end):
    path = tmp_path / "my.rules"
    path.write_bytes(EXAMPLE.rstrip().replace("\n", line_end).encode(encoding))

    loaded = load(path)

    assert loaded.digest == rules(EXAMPLE).digest
    assert loaded.aliases["kimi-fast"].origin == f"{path}:17"


def test_a_legacy_encoding_is_harmless_in_a_comment(tmp_path):
    (tmp_path / "a.rules").write_bytes("# café\ndefault n 1".encode("cp1252"))

    assert values(load(tmp_path).scope("m").policy().default) == {"n": 1}


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ('model "café" {}'.encode("cp1252"), "a.rules:1:11: error: this is not UTF-8"),
        ("model “a” {}".encode("cp1252"), "a.rules:1:7: error: curly quotes"),
        (codecs.BOM_UTF16_LE + b"#\0x", "a.rules: not valid UTF-16-LE text"),
        (b" " * (4 * 2**20 + 1), "a.rules: larger than the limit of 4 MB"),
    ],
    ids=["legacy", "curly", "cut", "large"],
)
def test_unreadable_text_is_refused_with_its_cause(tmp_path, data, says):
    (tmp_path / "a.rules").write_bytes(data)

    assert says in refusal(tmp_path)


def test_a_folder_loads_its_rule_files_by_name_and_nothing_else(tmp_path):
    for name in ("b.rules", "a.RULES", ".#a.rules", "a.rules~", "README.md"):
        (tmp_path / name).write_text("default n 1")
    (tmp_path / "old.rules").mkdir()

    assert load(tmp_path).files == (str(tmp_path / "a.RULES"), str(tmp_path / "b.rules"))


def test_a_missing_file_and_a_folder_without_rules_are_errors(tmp_path):
    assert refusal(tmp_path / "no.rules") == f"{tmp_path}/no.rules: cannot be read: No such file or directory"
    assert refusal(tmp_path) == f"{tmp_path}: this folder holds no *.rules file"


def test_no_path_gives_the_built_in_rules():
    assert load(None).scope("moonshotai/Kimi-K2.6").options["tool_parser"].builtin


def test_a_broken_format_file_beside_the_rules_is_named(tmp_path):
    (tmp_path / "a.rules").write_text("default n 1")
    (tmp_path / "acme.format.toml").write_text("= not toml")

    assert "acme.format.toml" in refusal(tmp_path / "a.rules")


@pytest.mark.parametrize("data", [b"", b" \r\n", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, b"\0" * 64])
def test_an_empty_file_is_taken_for_a_failed_save(tmp_path, data):
    (tmp_path / "a.rules").write_text("# none")
    assert len(load(tmp_path).files) == 1

    (tmp_path / "b.rules").write_bytes(data)
    assert "b.rules: the file is empty" in refusal(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "site.rules.txt",
        "site.Rules.RTF",
        "site.rule",
        "site.rulse",
        "site.rules ",
        "a.format.toml.txt",
        "a.formats.toml",
    ],
)
def test_a_near_miss_of_a_suffix_is_refused(tmp_path, name):
    (tmp_path / "routes.rules").write_text("default n 1")
    (tmp_path / name).write_text("limit max_tokens 9")

    assert f"{name}: a file of this name would not be loaded" in refusal(tmp_path)


def test_backups_and_other_files_are_no_near_misses(tmp_path):
    for name in ("a.rules", "a.rules.bak", "a.rules.dpkg-old", "a.rules.tmp", "rules", "notes.txt", "pyproject.toml"):
        (tmp_path / name).write_text("default n 1")

    assert load(tmp_path).files == (str(tmp_path / "a.rules"),)


@pytest.mark.parametrize("rule", ["limit max_tokens", "default thinking_budget", "limit field.max_frames"])
def test_a_dot_that_may_mark_thousands_is_refused(tmp_path, rule):
    (tmp_path / "a.rules").write_text(f"{rule} 4.000")

    assert "write 4000 or 4" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("text", "column"),
    [(r"See C:\temp\new", 28), (r"d:\\work\new", 30), (r"Use \boxed{}", 26), (r"\\\frac", 24), (r"\text{a}", 22)],
)
def test_a_backslash_in_a_path_or_a_formula_is_not_taken_for_an_escape(tmp_path, text, column):
    (tmp_path / "a.rules").write_text(f'force system_prompt "{text}"')

    assert f"a.rules:1:{column}: error: `\\" in refusal(tmp_path)


@pytest.mark.parametrize(
    "text", [r"Q:\nwhy\nA:\nso", r"Rules:\nbe brief", r"Plan C:\n\nGo", r"C:\\temp \\boxed{}", r"a\tb"]
)
def test_escapes_that_are_meant_still_count(text):
    policy = rules(f'force system_prompt "{text}"').scope("m").policy()

    assert policy.force["system_prompt"].value == json.loads(f'"{text}"')


@pytest.mark.parametrize("line_break", ["\u2028", "\u2029", "\x85"])
def test_a_comment_ends_at_what_an_editor_shows_as_a_line_break(tmp_path, line_break):
    (tmp_path / "a.rules").write_text(f"# a{line_break}reasoning_parser owl  limit n 1")
    owl = f'# a{line_break}version = 1\n[reasoning]\nopener = "<o>"\ncloser = "</o>"'
    (tmp_path / "owl.format.toml").write_text(owl)

    assert values(load(tmp_path).scope("m").policy().limit) == {"n": 1}
