"""Where the built-in rules and grammars live: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent

RULES = _ROOT / "rules"
GRAMMARS = _ROOT / "grammars"

ENGINE_KINDS = tuple(sorted(path.parent.name for path in _PACKAGE.glob("engines/*/releases.py")))
"""For the readers of rule and format files, which lie below the engines' registry."""
