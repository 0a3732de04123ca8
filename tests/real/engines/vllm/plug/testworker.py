"""vLLM's own CPU worker, plus scripted output for tests and a faster bf16 matmul on AVX2.

A script is the body field `"vllm_xargs": {"script": ["segment", ...]}` or, anywhere in the prompt, `SAY:` and the hex
of that JSON list. The model says the segments in order, then ends. The grammar's mask still wins: when a wished token
is masked, the script skips to the next segment whose first token is allowed; with none left, the weights decide.
The segment "!!CRASH" kills the engine; `"vllm_xargs": {"delay_ms": 50}` slows each step.
"""

import json
import re
import time

import torch
from vllm.v1.worker.cpu.logits_processors import LogitsProcessor
from vllm.v1.worker.cpu_worker import CPUWorker


class Script(LogitsProcessor):
    def __init__(self, tok, states):
        self.tok, self.st, self.reqs = tok, states, {}

    def add_request(self, i, params):
        self.reqs[i] = {"x": params.extra_args or {}, "ids": None, "pos": 0, "n": 0}
        return True

    def _load(self, i, r):
        segs = r["x"].get("script")
        if segs is None:
            prompt = self.tok.decode(self.st.all_token_ids[i, : int(self.st.prompt_len_np[i])].tolist())
            m = re.findall(r"SAY:([0-9a-f]+)", prompt)
            segs = json.loads(bytes.fromhex(m[-1])) if m else []
        segs = [segs] if isinstance(segs, str) else list(segs)
        r["ids"], r["starts"] = [], []
        for s in segs + [self.tok.eos_token] * bool(segs):
            r["starts"].append(len(r["ids"]))
            r["ids"] += [-1] if s == "!!CRASH" else self.tok.encode(s, add_special_tokens=False)

    def apply(self, logits, ctx):
        delay = 0
        for row, i in enumerate(ctx.expanded_idx_mapping.tolist()):
            r = self.reqs.get(i)
            if r is None:
                continue
            if r["ids"] is None:
                self._load(i, r)
            delay = max(delay, r["x"].get("delay_ms", 0))
            ids, total = r["ids"], int(self.st.total_len[i])
            n = total - int(self.st.prompt_len_np[i])
            if n > r["n"]:  # catch up with what was really sampled (a thinking budget may have overridden us)
                r["n"], last = n, int(self.st.all_token_ids[i, total - 1])
                if last in ids[r["pos"] :]:
                    r["pos"] = ids.index(last, r["pos"]) + 1
            for p in [r["pos"]] + [s for s in r["starts"] if s > r["pos"]]:
                if p < len(ids) and ids[p] == -1:
                    raise RuntimeError("scripted crash")
                if p < len(ids) and logits[row, ids[p]] > float("-inf"):
                    logits[row, ids[p]] += 100.0
                    r["pos"] = p
                    break
        time.sleep(delay / 1000)
        return logits


_linear = torch.nn.functional.linear


def _fast_linear(x, w, bias=None):
    if w.dtype != torch.bfloat16 or bias is not None or x.numel() <= 2 * x.shape[-1]:
        return _linear(x, w, bias)
    xf = x.float()  # AVX2 has no bf16 GEMM: widen the weights a slice at a time
    return torch.cat([_linear(xf, part.float()) for part in w.split(512)], -1).to(x.dtype)


if not torch.cpu._is_avx512_bf16_supported():  # there, PyTorch's own is faster
    torch.nn.functional.linear = _fast_linear


class Worker(CPUWorker):
    def load_model(self, *a, **k):
        super().load_model(*a, **k)
        from vllm.tokenizers import cached_tokenizer_from_config

        sampler = self.model_runner.sampler
        sampler.logits_processors.append(Script(cached_tokenizer_from_config(self.model_config), sampler.req_states))
