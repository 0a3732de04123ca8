"""Until every caller imports from the package."""

from sidecar.engines import PROBE_TEXT, REASONING_FIELDS, THINKING_KWARGS, Engine, Quirks, stop_strings, thinking_kwargs

__all__ = ["PROBE_TEXT", "REASONING_FIELDS", "THINKING_KWARGS", "Engine", "Quirks", "stop_strings", "thinking_kwargs"]
