"""The former name of `routes`."""

from sidecar.server.routes import target

__all__ = ["target"]
