from sidecar.captured import blotted, without_keys

__all__ = ["blotted", "without_keys"]
