"""Lets SGLang's CUDA wheel import on a plain CPU. Loaded through PYTHONPATH.

It only stands in for native packages that a text model on CPU never calls.
A stand-in imports, but raises if it is called, so nothing is silently faked.
"""

import importlib.machinery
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


sys.meta_path.insert(0, _Finder())
