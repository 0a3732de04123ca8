"""The real servers that the tests start, and how to make their toy models say something."""

import contextlib
import json
import os
import subprocess
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

SCRIPT = Path(__file__).parent / "engines" / "engine"
HOME = Path(os.environ.get("ENGINES_HOME", Path.home() / ".cache" / "sidecar-engines"))
REQUIRED = json.loads(Path(__file__).with_name("required-request.json").read_text())

KIMI = "moonshotai/Kimi-K2.6"
SMOL = "HuggingFaceTB/SmolLM3-3B"
END = "<|im_end|>"
ARGUMENTS = {"location": "Paris", "unit": "celsius"}


def kimi_calls(*calls):
    """Each call is a name and its arguments."""
    written = (
        f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>"
        f"{json.dumps(arguments, ensure_ascii=False)}<|tool_call_end|>"
        for index, (name, arguments) in enumerate(calls)
    )
    return f"<|tool_calls_section_begin|>{''.join(written)}<|tool_calls_section_end|>"


def say(*segments):
    """Text that scripts either toy from anywhere in a prompt. SGLang then counts only the prompt's last 200 tokens."""
    return f"SAY:{json.dumps(segments).encode().hex()} ."


CALL = kimi_calls(("get_weather", ARGUMENTS))


@dataclass(frozen=True)
class Setup:
    name: str
    kind: str
    port: int
    flags: str = ""
    weights: str = "tiny-kimi"
    model: str = KIMI
    release: str | None = None
    """An older one than the current."""
    variables: tuple[tuple[str, str], ...] = ()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def has_parsers(self):
        return "--reasoning-parser" in self.flags

    @contextlib.contextmanager
    def running(self):
        """A server that `engine up` has already started on this port is used, and left running."""
        if self._is_up():
            yield self
            return
        flags = ["--served-model-name", self.model, *self.flags.split()]
        flags += ["--enable-custom-logit-processor"] * (self.kind == "sglang")
        recipe = f"{self.kind}-{self.release}" if self.release else self.kind
        command = ["bash", SCRIPT, "up", recipe, str(self.port), self.weights, *flags]
        subprocess.run(command, check=True, env=os.environ | dict(self.variables))
        try:
            yield self
        finally:
            subprocess.run(["bash", SCRIPT, "down", str(self.port)], check=True)

    def post(self, path, body):
        request = urllib.request.Request(
            self.url + path, json.dumps(body).encode(), {"content-type": "application/json"}
        )
        with urllib.request.urlopen(request, timeout=120) as response:
            return json.load(response)

    def wishing(self, *segments):
        """Request fields that make the model want to say this and stop. A grammar's mask still wins."""
        if self.kind == "vllm":
            return {"vllm_xargs": {"script": list(segments)}}
        return {
            "custom_logit_processor": (HOME / "sglang" / "puppet.txt").read_text(),
            "custom_params": {"say": self._tokens("".join(segments) + END)},
        }

    def in_prompt(self, *segments):
        """Text that scripts vLLM's toy on a route that has no field for it."""
        return " SAY:" + json.dumps(segments).encode().hex() if self.kind == "vllm" else ""

    def naturally(self, *segments):
        """What the trained toy does unaided; the current vLLM's has random weights, and has to be told."""
        return self.wishing(*segments) if self.kind == "vllm" and not self.release else {}

    def greeting(self):
        """A model that thinks, then would rather chat than call."""
        return self.naturally("This is a simple greeting.", "</think>", "Hi there!", END, CALL)

    def _tokens(self, text):
        if self.release:  # 0.5.9's /v1/tokenize is a 500 for a tokenizer that states no longest length
            return Tokenizer.from_file(str(HOME / "sglang/models/tiny-kimi/tokenizer.json")).encode(text).ids
        return self.post("/v1/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]

    def _is_up(self):
        try:
            os.kill(int((HOME / "run" / f"{self.port}.pid").read_text()), 0)
        except (OSError, ValueError):
            return False
        return True


_KIMI_PARSERS = "--reasoning-parser kimi_k2 --tool-call-parser kimi_k2"
_WITH_HERMES = "--reasoning-parser {} --tool-call-parser hermes"
_AUTO = " --enable-auto-tool-choice"

FOUR = (
    Setup("sglang", "sglang", 31101),
    Setup("sglang-parsers", "sglang", 31102, _KIMI_PARSERS),
    Setup("vllm", "vllm", 31103),
    Setup("vllm-parsers", "vllm", 31104, _KIMI_PARSERS + _AUTO + " --enable-prompt-tokens-details"),
)
WRONG = (
    Setup("sglang-wrong", "sglang", 31105, _WITH_HERMES.format("mistral")),
    Setup("vllm-wrong", "vllm", 31106, _WITH_HERMES.format("olmo3") + _AUTO),
)
WRONG_FOR_TOOLS = Setup("vllm-wrong-for-tools", "vllm", 31112, _WITH_HERMES.format("kimi_k2") + _AUTO)
RENAMED = Setup("vllm-renamed", "vllm", 31113, weights="tiny", model="acme/house-blend")
SMOLLM3 = (
    Setup("sglang-smollm3", "sglang", 31107, _WITH_HERMES.format("qwen3"), "../vllm/models/tiny", SMOL),
    Setup("vllm-smollm3", "vllm", 31108, _WITH_HERMES.format("qwen3") + _AUTO, "tiny", SMOL),
)
OFF_BY_DEFAULT = Setup(
    "sglang-off-by-default",
    "sglang",
    31109,
    _KIMI_PARSERS + ' --enable-strict-thinking --default-chat-template-kwargs {"thinking":false}'
    " --stream-response-default-include-usage",
)
UNGATED = Setup(
    "vllm-ungated",
    "vllm",
    31110,
    "--reasoning-parser kimi_k2 --exclude-tools-when-tool-choice-none --enable-force-include-usage"
    ' --structured-outputs-config {"enable_in_reasoning":true}',
    variables=(("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "1"),),
)
NO_TAGS = Setup("sglang-no-tags", "sglang", 31111, _KIMI_PARSERS + " --grammar-backend llguidance")
RUST_FRONTEND = Setup(
    "vllm-rust", "vllm", 31119, "--tool-call-parser none", variables=(("VLLM_USE_RUST_FRONTEND", "1"),)
)

OLD_SGLANG = Setup("sglang-0.5.9", "sglang", 31114, release="0.5.9")
OLD_SGLANG_PARSERS = Setup("sglang-0.5.9-parsers", "sglang", 31115, _KIMI_PARSERS, release="0.5.9")
OLD_VLLM_PARSERS = Setup("vllm-0.17.1-parsers", "vllm", 31116, _KIMI_PARSERS + _AUTO, release="0.17.1")
OLD_VLLM = Setup("vllm-0.17.1", "vllm", 31117, release="0.17.1")
OLD_VLLM_PINNED = Setup(
    "vllm-0.17.1-pinned",
    "vllm",
    31118,
    _KIMI_PARSERS + _AUTO + " --structured-outputs-config.backend xgrammar",
    release="0.17.1",
)
