"""Model-labelled cases of each kind for each family, in the shape of the rows of parser-cases.jsonl."""

from dataclasses import dataclass

from tests.formats.wire import WRITERS


@dataclass(frozen=True)
class Family:
    """How a model frames its reasoning and its text with thinking on. Like `wire`, it owes nothing to the formats."""

    writer: str
    opens: str | None = None  # None if it does not reason
    closes: str = ""
    text: str = "{}"
    preamble: str | None = "{}"  # text before calls; None if there can be none
    switch: bool = True


_THINK = ("", "</think>")
_HARMONY_NEXT = "<|end|><|start|>assistant"
FAMILIES = {
    "moonshotai/Kimi-K2.6": Family("kimi_k2", *_THINK),
    "moonshotai/Kimi-K2-Thinking": Family("kimi_k2", "<think>", "</think>", switch=False),
    "moonshotai/Kimi-K3": Family(
        "kimi_k3",
        "",
        "<|close|>think<|sep|><|open|>response<|sep|>",
        text="{}<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    "Qwen/Qwen3-8B": Family("hermes", "<think>\n", "\n</think>\n\n", preamble="{}\n"),
    "Qwen/Qwen3.5-9B": Family("qwen3_coder", "", "\n</think>\n\n", preamble="{}\n\n"),
    "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": Family("qwen3_coder", "", "\n</think>\n", preamble="{}\n"),
    "deepseek-ai/DeepSeek-R1": Family("deepseek_r1", "", "\n</think>\n\n", switch=False),
    "deepseek-ai/DeepSeek-V3.1": Family("deepseek_v31", *_THINK),
    "deepseek-ai/DeepSeek-V3.2": Family("deepseek_v32", *_THINK),
    "deepseek-ai/DeepSeek-V4-Flash": Family("deepseek_v4", *_THINK),
    "deepseek-ai/DeepSeek-V4.1-Flash": Family("deepseek_v41", *_THINK),
    "zai-org/GLM-4.5": Family("glm45", "\n<think>", "</think>\n", preamble="{}\n"),
    "zai-org/GLM-4.7": Family("glm47", *_THINK),
    "MiniMaxAI/MiniMax-M2": Family("minimax_m2", "", "\n</think>\n\n", preamble="{}\n", switch=False),
    "MiniMaxAI/MiniMax-M3": Family("minimax_m3", "", "</mm:think>"),
    "openai/gpt-oss-20b": Family(
        "harmony",
        "<|channel|>analysis<|message|>",
        _HARMONY_NEXT,
        text="<|channel|>final<|message|>{}",
        preamble="<|channel|>commentary<|message|>{}" + _HARMONY_NEXT,
        switch=False,
    ),
    "meta-llama/Llama-3.3-70B-Instruct": Family("llama3_json", preamble=None),
    "meta-llama/Llama-4-Scout-17B-16E-Instruct": Family("pythonic", preamble=None),
    "mistralai/Magistral-Small-2509": Family("mistral", "[THINK]", "[/THINK]", switch=False),
    "google/gemma-4-31B-it": Family("gemma4", "<|channel>thought\n", "<channel|>"),
}

_SPAN = {"type": "object", "properties": {"days": {"type": "integer"}, "label": {"type": "string"}}}
_PROPERTIES = {
    "now": {},
    "fs.write-file": {"path": {"type": "string"}, "text": {"type": "string"}},
    "book": {
        "zip": {"type": "string"},
        "seats": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "price": {"type": "number"},
        "window": {"type": "boolean"},
        "class": {"enum": ["1", "2"]},
        "spans": {"type": "array", "items": {"$ref": "#/$defs/span"}},
    },
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": keys, "$defs": {"span": _SPAN}}},
    }
    for name, keys in _PROPERTIES.items()
]
NOW = ("now", {})
BOOK = ("book", {"zip": "01234", "seats": 2, "price": -1.5, "window": False, "class": "1"})
NESTED = ("book", {"zip": "true", "seats": None, "spans": [{"days": 7, "label": "12"}, {"days": 0, "label": "[]"}]})
THOUGHT = "If a < b, then [b] is {larger}.\n\nSo: yes."
ANSWERS = {
    "plain": "Yes.\n\n    indented\n\nDone.",
    "split-marker": "1 < 2, <tool> and <|x|>, [TOOL] and ]<] end in <",
    "false-positive-object": '{"name": "Ada", "parameters": {"age": 36}}',
    "false-positive-list": "[now] is a word, and [len(a)] a list.",
}


def _write(text):
    return ("fs.write-file", {"text": text, "path": "a.txt"})


def variants(model):
    family = FAMILIES[model]
    write, reasons = WRITERS[family.writer], family.opens is not None
    lead = f"{family.opens}{THOUGHT}{family.closes}" if reasons else ""
    thought = THOUGHT if reasons else None

    def case(kind, raw, content=None, calls=(), *, reasoning=thought, thinking=True, finish="stop"):
        expected = {
            "reasoning": reasoning,
            "content": content,
            "tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls],
            "finish_reason": "tool_calls" if calls and finish == "stop" else finish,
        }
        asked = {"model": model, "thinking": thinking if reasons else None, "after_tool_result": False, "tools": TOOLS}
        identity = {"id": f"{model.partition('/')[2]}-{kind}", "kind": kind}
        return {**identity, **asked, "raw": raw, "engine_finish": finish, "expect": expected}

    runs = {
        "parallel-calls": [BOOK, _write("a"), BOOK],
        "empty-arguments": [NOW, _write(""), NOW],
        "type-coercion": [NESTED],
        "whitespace": [_write("\n\n\tdef f():\r\n  pass \n"), _write(" ")],
        "escaping": [_write("\\n \"a\" 'b' &lt; \\u00e9 é 🦉 \\")],
        "marker-in-argument": [_write(f"Not {family.closes.strip()} nor }}]) nor </parameter> nor </tool_call> here.")],
    }
    if family.writer not in ("gemma4", "minimax_m3"):  # no text can hold the token that delimits their values
        runs["call-in-argument"] = [_write(f"Like this:\n{write([BOOK, NOW])}\nSee?"), NOW]
    for kind, calls in runs.items():
        yield case(kind, lead + write(calls), calls=calls)
    for kind, answer in ANSWERS.items():
        yield case(kind, lead + family.text.format(answer), answer)

    # A bare list counts only once it has closed.
    before_cut = [] if family.writer == "pythonic" else [BOOK]
    cut = write([BOOK, _write("Once upon a time")]).partition(" a time")[0]
    yield case("truncated-call", lead + cut, calls=before_cut, finish="length")
    if family.preamble:
        yield case("text-then-calls", lead + family.preamble.format("On it.") + write([NOW]), "On it.", [NOW])
    if not reasons:
        return
    yield case("truncated-reasoning", family.opens + THOUGHT, finish="length")
    yield case("empty-reasoning", family.opens + family.closes + family.text.format("Hi."), "Hi.", reasoning=None)
    yield case("unclosed-think", family.opens + THOUGHT + write([BOOK, NOW]), calls=[BOOK, NOW])
    if family.switch:
        off = {"reasoning": None, "thinking": False}
        yield case("thinking-off-json", family.text.format('{"a": [1]}'), '{"a": [1]}', **off)
        yield case("thinking-off-call", write([BOOK]), calls=[BOOK], **off)
