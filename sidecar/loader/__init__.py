"""Rule files on disk to a RuleSet whose tests pass. The server, at start and on reload, and every command use it."""

import os
import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path

from sidecar.errors import ConfigError
from sidecar.formats import FORMAT_SUFFIX, Catalog
from sidecar.loader.textfile import decode, read_bytes
from sidecar.rules import RuleSet, parse_rules
from sidecar.terminal import printable

_RULES = ".rules"
_MAX_FILE_BYTES = 4 * 2**20
_ADDED_BY_EDITORS = re.compile(r"(\.(txt|text|rtf|doc|docx))?[. ]*\Z")
_SLIP_SIMILARITY = 0.8
# Editors show these as line breaks, but TOML lets a comment run on past them.
_OTHER_LINE_BREAKS = re.compile("[\x85\u2028\u2029]")

# What is on disk at one moment: each file's path and its bytes, in the order of loading.
Snapshot = Mapping[str, bytes]


def load(path: Path | None) -> RuleSet:
    """The rules in a file or folder; with None, the built-in rules alone. Raises ConfigError."""
    if path is None:
        return build({})
    return build(read(path))


def read(path: Path) -> Snapshot:
    """A rule file, or every `*.rules` in a folder, and the format files beside them."""
    if os.path.isdir(path):
        paths = _listed(path, (_RULES, FORMAT_SUFFIX))
        if not paths:
            raise ConfigError(f"{printable(str(path))}: this folder holds no *{_RULES} file")
    else:
        # The path is not resolved: in a ConfigMap it is a link whose target changes.
        paths = [path]
        if os.access(path.parent, os.R_OK):
            paths += [beside for beside in _listed(path.parent, (FORMAT_SUFFIX,)) if beside != path]
    return {str(each): read_bytes(each, _MAX_FILE_BYTES) for each in paths}


def _listed(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Hidden names are left out: editors' lock files, and the `..data` folder behind a ConfigMap's links."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise ConfigError(f"{printable(str(folder))}: cannot be read: {error.strerror}") from None
    paths = []
    for name in names:
        meant = next((suffix for suffix in suffixes if _looks_like(name.lower(), suffix)), None)
        if meant is None or os.path.isdir(folder / name):
            continue
        if not name.lower().endswith(meant):
            cure = f"rename it to end in {meant}, or move it away"
            raise ConfigError(f"{printable(str(folder / name))}: a file of this name would not be loaded; {cure}")
        paths.append(folder / name)
    return paths


def _looks_like(name: str, suffix: str) -> bool:
    """Whether a name has the suffix, or has it but for a slip. A backup such as `a.rules.bak` or `a.rules~` has not."""
    parts = suffix.split(".")[1:]
    written = _ADDED_BY_EDITORS.sub("", name).split(".")[1:][-len(parts) :]
    return len(written) == len(parts) and all(map(_is_near, written, parts))


def _is_near(written: str, meant: str) -> bool:
    return written.isalpha() and SequenceMatcher(None, written, meant).ratio() >= _SLIP_SIMILARITY


def build(snapshot: Snapshot) -> RuleSet:
    texts = {name: decode(data, name) for name, data in snapshot.items()}
    for name, text in texts.items():
        if not text.strip(" \t\n\0\ufeff"):
            raise ConfigError(
                f"{printable(name)}: the file is empty, as after a failed save; "
                "if it is meant to hold no rules, leave a comment in it, such as `# none`"
            )
    formats = {
        name: _OTHER_LINE_BREAKS.sub("\n", text) for name, text in texts.items() if name.lower().endswith(FORMAT_SUFFIX)
    }
    catalog = Catalog.builtin().extended(formats)
    rules = parse_rules({name: text for name, text in texts.items() if name not in formats}, catalog, formats.values())
    if rules.tests:
        from sidecar.loader.rule_tests import run_tests  # the planner is needed only by files that have tests

        run_tests(rules)
    return rules
