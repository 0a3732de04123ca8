"""Lets SGLang's CUDA wheel import on a plain CPU. Loaded through PYTHONPATH.

It only stands in for native packages that a text model on CPU never calls.
A stand-in imports, but raises if it is called, so nothing is silently faked.
It also lets a prompt script the toy, with `SAY:<hex>`, as on vLLM.
"""

import importlib.machinery
import json
import re
import sys
import types

STUBBED = {"torchvision", "sgl_kernel"}
# Image preprocessing that calls torchvision while it is being imported.
STUBBED_SGLANG = {"sglang.srt.multimodal.exact_gpu_image_preprocess"}


class _Meta(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Meta(f"{cls.__name__}.{name}", (), {})

    def __call__(cls, *a, **k):
        raise NotImplementedError(f"{cls.__name__} is stubbed by the CPU shim")


class _Module(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Meta(f"{self.__name__}.{name}", (), {})


class _Finder:
    def find_spec(self, name, path=None, target=None):
        top = name.partition(".")[0]
        if top not in STUBBED and name not in STUBBED_SGLANG:
            return None
        if name == top:  # visible to SGLang only: transformers must see it as absent
            f = sys._getframe(1)
            while f and f.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
                f = f.f_back
            if not f or not f.f_globals.get("__name__", "").startswith("sglang"):
                return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass


def _obey_scripts(manager):
    """A scripted prompt is rendered whole, but the toy reads only its tail, so any length fits its context."""
    generate = manager.generate_request

    def scripted(self, obj, *args, **kwargs):
        ids = getattr(obj, "input_ids", None)
        text = self.tokenizer.decode(ids) if ids and isinstance(ids[0], int) else obj.text
        scripts = re.findall(r"SAY:([0-9a-f]+)", text) if isinstance(text, str) else []
        if scripts and isinstance(obj.sampling_params, dict):
            words = "".join(json.loads(bytes.fromhex(scripts[-1])))
            say = [*self.tokenizer.encode(words, add_special_tokens=False), self.tokenizer.eos_token_id]
            with open("puppet.txt") as puppet:
                obj.custom_logit_processor = puppet.read()
            obj.sampling_params["custom_params"] = {**(obj.sampling_params.get("custom_params") or {}), "say": say}
            obj.input_ids, obj.text = (ids or self.tokenizer.encode(text))[-200:], None
        return generate(self, obj, *args, **kwargs)

    manager.generate_request = scripted


class _Patcher:
    def find_spec(self, name, path=None, target=None):
        if name != "sglang.srt.managers.tokenizer_manager":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            _obey_scripts(module.TokenizerManager)

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path[:0] = [_Patcher(), _Finder()]
