"""The engine's bytes in; typed events out. No I/O, and no knowledge of the client's API.

`decoder` reads the engine's wire format. A `Choice` splits one generated text into reasoning, content and calls. The
`Assembler` joins the choices of at most two generations into one reply, as the items in `events`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sidecar.released import Rewriter, error_body, list_models, rewriter_for

__all__ = ["Rewriter", "error_body", "list_models", "rewriter_for"]


def __getattr__(name: str) -> Any:
    """These names were released here, and are now made of the packages above this one."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("sidecar.released"), name)
