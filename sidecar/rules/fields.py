from sidecar.rules.settings import is_field

__all__ = ["is_field"]
