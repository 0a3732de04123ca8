import re
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from sidecar.cli import main
from sidecar.commands import check as tags
from tests.rules.support import EXAMPLE, rules


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        (tmp_path / "my.rules").write_text(text)
        return CliRunner().invoke(main, ["check", "my.rules", *options])

    return run


def test_good_rules_get_one_line_with_their_hash(check):
    result = check(EXAMPLE)

    assert result.exit_code == 0
    summary = r"my\.rules: ok, 1 rule file loaded, 1 test passed, [1-9]\d* tags compiled"
    assert re.fullmatch(rf"{summary} \(hash {rules(EXAMPLE).digest}\)\n", result.stdout)


def test_a_mistake_exits_1(check):
    result = check("default thinkng off")

    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("my.rules:1:9: error: ")


def test_a_failing_test_exits_1(check):
    result = check(EXAMPLE.replace("force thinking off", "default thinking off"))

    assert result.exit_code == 1
    assert "expected thinking off, got on" in result.stderr


def test_the_servers_flags_do_not_reach_the_tests(check, monkeypatch):
    monkeypatch.setenv("SIDECAR_DEFAULT_THINKING_MODE", "disabled")

    assert check('test "t" { send {"model": "kimi-k2.6"} expect thinking on }', "--no-tags").exit_code == 0


def test_without_xgrammar_it_says_that_tags_were_not_compiled(check, monkeypatch):
    monkeypatch.setattr(tags, "find_spec", lambda name: None)

    assert "tags not compiled without the [xgrammar] extra" in check(EXAMPLE).stdout


def test_a_tag_that_xgrammar_refuses_points_at_its_rule(check, monkeypatch):
    broken = {"type": "regex", "pattern": "("}
    monkeypatch.setattr(tags, "plan_request", lambda *arguments: SimpleNamespace(tag=broken))
    result = check('\nmodel "acme/*" { tool_parser hermes }')

    assert result.exit_code == 1
    assert result.stderr.startswith("my.rules:2:7: error: xgrammar refuses the tag for `acme/`")


def test_the_tags_of_a_top_level_option_are_compiled_too(check, monkeypatch):
    monkeypatch.setattr(tags, "plan_request", lambda *arguments: SimpleNamespace(tag={"type": "regex", "pattern": "("}))

    assert "xgrammar refuses the tag for `any other model`" in check("tool_parser hermes").stderr


def test_an_overruled_rule_of_a_caller_is_a_warning_and_no_error(check):
    result = check('caller "a" = user "a"\nwhen caller a { force n 1 }\nmodel "m" { force n 2 }', "--no-tags")

    assert result.exit_code == 0
    assert result.stderr.startswith("my.rules:2:17: warning: the rule on n at my.rules:3 overrules")
    assert result.stdout.startswith("my.rules: ok")
