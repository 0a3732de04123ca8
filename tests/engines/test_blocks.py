"""How a reasoning block is written is read from the engine's own rendering."""

import pytest

from sidecar.engines import ReasoningBlock
from sidecar.engines.blocks import probe_blocks
from sidecar.formats import Padding
from tests.learn.templates import TEXT, THOUGHT, model, template
from tests.support.templates.engine import TemplateEngine

EMPTY_BLOCK = "<think>\n\n</think>\n"


async def blocks_of(turn, off_prompt="", tokens=(7,)):
    engine = TemplateEngine(model(template(turn)), "prod-model")

    async def render(request):
        return engine.prompt_of(request | {"add_generation_prompt": False})

    async def tokenize(text):
        return list(tokens)

    return await probe_blocks(render, tokenize, {}, off_prompt)


@pytest.mark.parametrize("padding", [Padding("\n", "\n", "\n\n"), Padding("", "", ""), Padding("", "\n", "")])
@pytest.mark.parametrize(("opener", "closer"), [("<think>", "</think>"), ("<muse>", "</muse>")])
async def test_the_line_breaks_around_a_thought_are_found(padding, opener, closer):
    before, after = padding.before_closer, padding.after_closer
    blocks = await blocks_of(
        f"{opener}{{{{ {padding.after_opener!r} }}}}{THOUGHT}{{{{ {before + closer + after!r} }}}}{TEXT}"
    )
    assert blocks[closer].padding == padding
    assert blocks[closer].keeps_field


async def test_a_template_that_drops_the_field_shows_its_line_breaks_with_thinking_off():
    blocks = await blocks_of(TEXT, EMPTY_BLOCK)
    assert blocks["</think>"] == ReasoningBlock(
        Padding("\n", "\n", "\n"), 7, keeps_field=False, opener_in_text="<think>"
    )


async def test_a_block_that_the_template_cuts_from_the_text_cannot_be_continued():
    blocks = await blocks_of("{{ m.content.split('</think>')[-1] }}", tokens=(1, 2, 3))
    assert blocks["</think>"] == ReasoningBlock(None, None, keeps_field=False, opener_in_text=None)
