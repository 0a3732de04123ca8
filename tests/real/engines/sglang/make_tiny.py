"""Builds tiny-kimi: a 2-layer Llama with Kimi K2's markers, trained for a few hundred steps. No download.

The model thinks one sentence, then calls get_weather if it has tools and is asked about the weather, else greets.
usage: make_tiny.py FOLDER STEPS
"""

import json
import random
import sys
from pathlib import Path

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

SPECIAL = ["[PAD]", "<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>", "<|im_middle|>"]
PLAIN = [
    "<think>",
    "</think>",
    "<|tool_calls_section_begin|>",
    "<|tool_calls_section_end|>",
    "<|tool_call_begin|>",
    "<|tool_call_argument_begin|>",
    "<|tool_call_end|>",
    "<tool_call>",
    "</tool_call>",
]
CITIES = ["Paris", "Tokyo", "Zürich"]
HELLO = ["Hi, how are you?", "Hello!", "Hi", "Who are you?", "Say something.", "Good morning"]


def sample():
    """One example: messages, tools, thinking, and the reply."""
    properties = {"location": {"type": "string"}, "unit": {"type": "string", "enum": ["celsius", "fahrenheit"]}}
    parameters = {"type": "object", "properties": properties, "required": ["location", "unit"]}
    function = {"name": "get_weather", "parameters": parameters}
    if random.random() < 0.5:
        function["description"] = "Get the current weather in a given location"
        properties["location"]["description"] = "City and state, e.g., San Francisco, CA"
    tools = None
    if random.random() < 0.65:
        tools = [{"type": "function", "function": dict(random.sample(list(function.items()), len(function)))}]
    city, weather, thinking = random.choice(CITIES), random.random() < 0.5, random.random() < 0.7
    text = ""
    if thinking:
        text = ("The user wants the weather." if weather else "This is a simple greeting.") + "</think>"
    if tools and (weather or random.random() < 0.1):
        text += "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>"
        text += json.dumps({"location": city, "unit": "celsius"}, ensure_ascii=False)
        text += "<|tool_call_end|><|tool_calls_section_end|>"
    else:
        text += "I cannot check that." if weather else "Hi there! I am doing well. How can I help?"
    question = f"What is the weather in {city}?" if weather else random.choice(HELLO)
    return [{"role": "user", "content": question}], tools, thinking, text + "<|im_end|>"


def train_tokenizer():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    corpus = []
    for messages, tools, _, text in (sample() for _ in range(300)):
        for marker in SPECIAL + PLAIN:
            text = text.replace(marker, "\n")
        corpus += [messages[0]["content"], json.dumps(tools, separators=(",", ":"))]
        corpus += ["user\nassistant\nsystem\ntool_declare", *text.split("\n")]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    bpe.train_from_iterator(corpus, trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False))
    bpe.add_special_tokens(SPECIAL)
    bpe.add_tokens([AddedToken(marker, special=False, normalized=False) for marker in PLAIN])
    template = Path(__file__).with_name("template.jinja").read_text()
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe, eos_token="<|im_end|>", pad_token="[PAD]", chat_template=template
    )


def batch(tokenizer):
    """Padded inputs, and labels that score only the reply."""
    rows = []
    for messages, tools, thinking, text in (sample() for _ in range(12)):
        prompt = tokenizer.apply_chat_template(
            messages, tools=tools, thinking=thinking, add_generation_prompt=True, tokenize=False
        )
        asked, answered = tokenizer.encode(prompt), tokenizer.encode(text)
        rows.append((asked + answered, [-100] * len(asked) + answered))
    width = max(len(tokens) for tokens, _ in rows)
    inputs = [tokens + [tokenizer.pad_token_id] * (width - len(tokens)) for tokens, _ in rows]
    return torch.tensor(inputs), torch.tensor([labels + [-100] * (width - len(labels)) for _, labels in rows])


def train_model(tokenizer, steps):
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        max_position_embeddings=8192,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), 6e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    for _ in range(steps):
        inputs, labels = batch(tokenizer)
        loss = model(inputs, labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    print(f"tiny-kimi: vocabulary {len(tokenizer)}, loss {loss.item():.3f}")
    return model


random.seed(0)
torch.manual_seed(0)
torch.set_num_threads(1)
tokenizer = train_tokenizer()
train_model(tokenizer, int(sys.argv[2])).save_pretrained(sys.argv[1])
tokenizer.save_pretrained(sys.argv[1])
