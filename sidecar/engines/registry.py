"""The engines that the sidecar knows. A new one needs its folder, and its prober in this list."""

from collections.abc import Collection

from sidecar.engines.engine import UNRECOGNISED, Engine, Product
from sidecar.engines.prober import Prober
from sidecar.engines.sglang.probe import SGLangProber
from sidecar.engines.vllm.probe import VLLMProber

PROBERS: dict[str, type[Prober]] = {prober.product.kind: prober for prober in (SGLangProber, VLLMProber)}
"""In the order in which they are tried on a server that does not name itself."""
KINDS = tuple(PROBERS)


def product_of(kind: str) -> Product:
    return PROBERS[kind].product if kind in PROBERS else UNRECOGNISED


def assumed_engine(kind: str, has: Collection[str] = ()) -> Engine:
    """The current release of an engine that nobody probed. `has` lists its parsers: "reasoning", "tools"."""
    product = PROBERS[kind].product
    return Engine(
        product,
        version=product.releases.current,
        parses_reasoning="reasoning" in has,
        parses_tools="tools" in has,
        gate="reasoning" in has,
        assumed=True,
    )
