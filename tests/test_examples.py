"""Every example file, and every rule snippet in the docs, loads and passes its own tests."""

import re
import textwrap
from pathlib import Path

import pytest

from sidecar import loader
from sidecar.commands.check import compile_tags
from sidecar.server.routes import is_open

ROOT = Path(__file__).parent.parent
EXAMPLES = sorted((ROOT / "examples").glob("*.rules"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def fenced(text, language):
    """Each code block of a language, with the number of its first line."""
    for match in re.finditer(rf"^ *```{language}\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
        yield text.count("\n", 0, match.start(1)) + 1, textwrap.dedent(match[1])


def snippets():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        # A page may define a format in a TOML block and then name it in a rule.
        formats = [block for _, block in fenced(text, "toml") if re.match(r"# \S+\.format\.toml", block)]
        for line, snippet in fenced(text, "rules"):
            files = {block.split()[1]: block.encode() for block in formats}
            files[page.name] = ("\n" * (line - 1) + snippet).encode()
            yield pytest.param(files, id=f"{page.name}:{line}")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_example(path):
    rules = loader.load(path)
    compile_tags(rules)

    assert rules.tests


@pytest.mark.parametrize("files", list(snippets()))
def test_snippet(files):
    assert len(loader.build(files).files) == 1


def test_the_deployments_open_none_of_the_routes_that_change_an_engine():
    deploy = ROOT / "examples" / "deploy"
    in_pod = re.search(r"site.rules: \|\n(.*?)^---", (deploy / "kubernetes.yaml").read_text(), re.MULTILINE | re.DOTALL)
    for rules in (loader.load(deploy), loader.build({"site.rules": in_pod[1].encode()})):
        assert not is_open("/v1/load_lora_adapter", rules)
        assert is_open("/v1/chat/completions", rules)
