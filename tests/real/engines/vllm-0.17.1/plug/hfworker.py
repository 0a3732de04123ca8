"""--worker-cls hfworker.Worker: runs the model with transformers, so that no vLLM kernel is needed.

Frontend, parsers, scheduler, gate and grammar backends stay the real ones. With the body field
`"vllm_xargs": {"script": ["segment", ...]}` the model wants to say the segments, then end. A grammar's mask still wins.
"""

from dataclasses import dataclass

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from vllm.v1.kv_cache_interface import FullAttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import WorkerBase


@dataclass
class Generation:
    unread: list[int]
    temperature: float
    wishes: list[int]
    past: object = None


def _nothing(self, *args, **kwargs):
    return None


class Worker(WorkerBase):
    init_device = initialize_cache = initialize_from_config = reset_mm_cache = reset_encoder_cache = _nothing

    def load_model(self, *args, **kwargs):
        self.net = AutoModelForCausalLM.from_pretrained(self.model_config.model).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(self.model_config.model)
        self.generations = {}

    def compile_or_warm_up_model(self):
        return 0.0

    def get_supported_tasks(self):
        return ("generate",)

    def get_kv_cache_spec(self):
        size = self.cache_config.block_size
        return {"layer": FullAttentionSpec(block_size=size, num_kv_heads=1, head_size=16, dtype=torch.float32)}

    def determine_available_memory(self):
        return 1 << 23

    def execute_model(self, step):
        for name in step.finished_req_ids:
            self.generations.pop(name, None)
        for new in step.scheduled_new_reqs:
            params = new.sampling_params
            script = "".join((params.extra_args or {}).get("script", ()))
            wishes = []
            if script:
                wishes = [*self.tokenizer.encode(script, add_special_tokens=False), self.tokenizer.eos_token_id]
            self.generations[new.req_id] = Generation(list(new.prompt_token_ids), params.temperature, wishes)
        self.names = list(step.num_scheduled_tokens)
        return None if self.names else ModelRunnerOutput([], {})

    def sample_tokens(self, grammar):
        masks = {}
        if grammar:
            masks = dict(zip(grammar.structured_output_request_ids, grammar.grammar_bitmask, strict=False))
        sampled = [[self._next_token(self.generations[name], masks.get(name))] for name in self.names]
        return ModelRunnerOutput(self.names, {name: row for row, name in enumerate(self.names)}, sampled)

    @torch.no_grad()
    def _next_token(self, generation, mask):
        output = self.net(torch.tensor([generation.unread]), past_key_values=generation.past, use_cache=True)
        logits = output.logits[0, -1]
        if generation.wishes:
            logits[generation.wishes.pop(0)] += 100
        if mask is not None:
            allowed = np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), bitorder="little")
            logits[torch.from_numpy(allowed[: len(logits)] == 0)] = -torch.inf
        if generation.temperature:
            token = int(torch.multinomial((logits / generation.temperature).softmax(-1), 1))
        else:
            token = int(logits.argmax())
        generation.unread, generation.past = [token], output.past_key_values
        return token
