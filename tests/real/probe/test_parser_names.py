"""Every parser that the installed engines register has a format, or is left to the engine for a stated reason."""

import ast

import pytest

from sidecar.formats import LEFT_TO_ENGINE, Catalog
from tests.real.setups import FOUR, HOME

# The file that holds each registry, and the registry's name there. They are read as text, since an import takes long.
REGISTRIES = {
    ("sglang", "tool"): ("sglang/srt/function_call/function_call_parser.py", "ToolCallParserEnum"),
    ("sglang", "reasoning"): ("sglang/srt/parser/reasoning_parser.py", "DetectorMap"),
    ("vllm", "tool"): ("vllm/tool_parsers/__init__.py", "_TOOL_PARSERS_TO_REGISTER"),
    ("vllm", "reasoning"): ("vllm/reasoning/__init__.py", "_REASONING_PARSERS_TO_REGISTER"),
}
pytestmark = pytest.mark.on(*(setup for setup in FOUR if not setup.has_parsers))


def registered(engine, role):
    file, registry = REGISTRIES[engine, role]
    [path] = (HOME / engine / "venv").glob(f"lib/python*/site-packages/{file}")
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if name == registry:
                return {key.value for key in node.value.keys}
    raise AssertionError(f"{path} has no {registry}")


@pytest.mark.parametrize("role", ["tool", "reasoning"])
def test_each_name_is_mapped_or_left_to_the_engine(setup, role):
    catalog, names = Catalog.builtin(), registered(setup.kind, role)
    known = catalog.tool_names if role == "tool" else catalog.reasoning_names
    mapped = {name for name in names if name in known and name in known[name].spellings}

    assert names - mapped == names & LEFT_TO_ENGINE.keys()
    assert len(mapped) >= 0.9 * len(names)


def test_each_name_that_is_left_is_some_engines(setup):
    assert LEFT_TO_ENGINE.keys() <= {name for registry in REGISTRIES for name in registered(*registry)}
