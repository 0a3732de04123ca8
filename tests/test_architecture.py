"""What docs/architecture.md promises of the source, beyond the layers that `make lint` checks."""

import ast
import re
import tomllib

import pytest

from sidecar.engines import KINDS
from tests.support.serving import ROOT

PACKAGE = ROOT / "sidecar"
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
ENGINE = re.compile("|".join(KINDS), re.IGNORECASE)


def engines_named_in(source):
    """The identifiers and one-word strings that hold an engine's name. Comments and sentences are for people."""
    if not ENGINE.search(source):
        return []
    words = (value for node in ast.walk(ast.parse(source)) for _, value in ast.iter_fields(node))
    return [word for word in words if isinstance(word, str) and " " not in word and ENGINE.search(word)]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ('if engine.kind == "vllm": ...', ["vllm"]),
        ('engine.name.startswith("SGLang")', ["SGLang"]),
        ("from sidecar.engines.vllm.releases import RELEASES", ["sidecar.engines.vllm.releases"]),
        ("engine.is_sglang", ["is_sglang"]),
        ('fail("zero, which SGLang refuses")  # and vLLM', []),
    ],
)
def test_an_engines_name_is_found_in_code_and_not_in_prose(source, named):
    assert engines_named_in(source) == named


def test_nothing_outside_engines_asks_which_engine_it_has():
    named = {name: engines_named_in(source) for name, source in SOURCES.items() if not name.startswith("engines/")}
    default_of_rule_tests = {"rules/cases.py": ["sglang"]}
    assert {name: words for name, words in named.items() if words} == default_of_rule_tests


def test_the_import_contract_covers_every_module_and_excuses_none():
    linter = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [layers] = [contract for contract in linter["contracts"] if contract["type"] == "layers"]
    assert layers["exhaustive"]
    assert not [key for table in (linter, *linter["contracts"]) for key in table if re.search("ignore|exclude", key)]
    # The linter does not look into a folder that lacks this file.
    assert all((PACKAGE / name).with_name("__init__.py").exists() for name in SOURCES)


def test_only_the_command_line_imports_by_a_computed_name():
    """The linter cannot see such an import. These are of the commands beside it."""
    importing = [name for name, source in SOURCES.items() if re.search("import_module|__import__", source)]
    assert importing == ["cli/__init__.py"]
