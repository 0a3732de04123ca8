"""Two random-weight 8M-parameter Llamas with SmolLM3's tokenizer.
tiny      : SmolLM3's own template (the model writes <think> itself; Hermes tool calls).
tiny-kimi : stands in for Kimi: the prompt ends in an open <think>, and tool markers are special tokens.
"""

import pathlib
import shutil
import sys

import torch
from huggingface_hub import hf_hub_download
from transformers import LlamaConfig, LlamaForCausalLM

KIMI = pathlib.Path(__file__).with_name("template.jinja").read_text()
MARKS = [
    "tool_calls_section_begin",
    "tool_calls_section_end",
    "tool_call_begin",
    "tool_call_argument_begin",
    "tool_call_end",
]
for name in ("tiny", "tiny-kimi"):
    d = pathlib.Path(sys.argv[1]) / name
    torch.manual_seed(0)
    LlamaForCausalLM(
        LlamaConfig(
            vocab_size=128256,
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=1,
            num_attention_heads=1,
            num_key_value_heads=1,
            max_position_embeddings=8192,
            tie_word_embeddings=True,
            bos_token_id=128000,
            eos_token_id=128012,
        )
    ).save_pretrained(d)
    for f in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"):
        shutil.copyfile(hf_hub_download("HuggingFaceTB/SmolLM3-3B", f), d / f)
    if name == "tiny-kimi":
        (d / "chat_template.jinja").write_text(KIMI)
        for f in ("tokenizer.json", "tokenizer_config.json"):
            t = (d / f).read_text()
            for i, m in enumerate(MARKS):
                assert f"<|reserved_special_token_{100 + i}|>" in t
                t = t.replace(f"<|reserved_special_token_{100 + i}|>", f"<|{m}|>")
            (d / f).write_text(t)
