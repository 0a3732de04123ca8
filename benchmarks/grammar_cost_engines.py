"""Asks an engine's own code which tag it builds for a request. It runs in that engine's Python, for grammar_cost.

Usage: python grammar_cost_engines.py sglang|vllm ASKED ANSWERS. ASKED is a JSON list of a tool parser's name and a chat
request; ANSWERS gets the list of tags. They have no reasoning section, as behind the engine's reasoning parser.
"""

import json
import sys
from pathlib import Path


def sglang_tag(parser: str, body: dict) -> dict:
    from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
    from sglang.srt.function_call.function_call_parser import FunctionCallParser

    request = ChatCompletionRequest(**body)
    kind, tag = FunctionCallParser(request.tools, parser).get_structure_constraint(request.tool_choice)
    if kind != "structural_tag":
        sys.exit(f"SGLang's {parser} gives a {kind}, which grammar_cost cannot compare with a tag")
    return tag.model_dump(by_alias=True)


def vllm_tag(parser: str, body: dict) -> dict:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.tool_parsers import ToolParserManager
    from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag

    request = ChatCompletionRequest(**body)
    model = ToolParserManager.get_tool_parser(parser).structural_tag_model
    return get_model_structural_tag(model, request.tools, request.tool_choice, reasoning=False).model_dump()


if __name__ == "__main__":
    kind, asked, answers = sys.argv[1:]
    build = {"sglang": sglang_tag, "vllm": vllm_tag}[kind]
    Path(answers).write_text(json.dumps([build(*pair) for pair in json.loads(Path(asked).read_text())]))
