from sidecar.rules import KWARGS

__all__ = ["KWARGS"]
