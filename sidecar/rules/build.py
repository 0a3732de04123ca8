"""Rule files to a RuleSet."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import cache

from sidecar import shipped
from sidecar.errors import ConfigError
from sidecar.formats import Catalog
from sidecar.rules import nodes
from sidecar.rules.blocks import read_scope
from sidecar.rules.callers import Caller, Callers
from sidecar.rules.cases import RuleTest, read_test
from sidecar.rules.pattern import Pattern
from sidecar.rules.ruleset import Alias, Layer, RuleBlock, RuleSet
from sidecar.rules.source import Errors, Source, quoted, with_line_feeds
from sidecar.rules.syntax import parse_file

_BUILTIN = "builtin.rules"
_PATH = re.compile(r"(/[\w.~*:@+-]+)+/?|/", re.ASCII)


def parse_rules(files: Mapping[str, str], catalog: Catalog | None = None, format_texts: Iterable[str] = ()) -> RuleSet:
    """The rules in `files` (name to text, in order), on top of the built-in ones. Raises ConfigError.

    `format_texts` are the operator's format files behind `catalog`, so that the digest changes with them.
    """
    catalog = catalog or Catalog.builtin()
    sources = [Source(name, with_line_feeds(text)) for name, text in files.items()]
    builder = _Builder(catalog)
    layer = builder.build(sources)
    return RuleSet(
        digest=_digest([*(source.text for source in sources), *format_texts]),
        files=tuple(files),
        catalog=catalog,
        aliases=builder.aliases,
        exposed=tuple(dict.fromkeys(builder.exposed)),
        tests=tuple(builder.tests),
        own=layer,
        builtin=_builtin_layer(),
        hidden=tuple(dict.fromkeys(builder.hidden)),
        callers=builder.callers,
        glob_aliases=_ranked_globs(builder.aliases.values()),
    )


def _ranked_globs(aliases: Iterable[Alias]) -> tuple[Alias, ...]:
    ranked = sorted((alias.glob.specificity, index, alias) for index, alias in enumerate(aliases) if alias.glob)
    return tuple(alias for _, _, alias in reversed(ranked))


def _digest(texts: Iterable[str]) -> str:
    """Of the texts alone, so that `sidecar check` on one machine gives the digest that a server shows on another."""
    joined = "\0".join(text.strip() for text in texts)
    return hashlib.sha256(joined.encode("utf-8", "backslashreplace")).hexdigest()[:16]


@cache
def _builtin_layer() -> Layer:
    source = Source(_BUILTIN, (shipped.RULES / _BUILTIN).read_text(encoding="utf-8"))
    return _Builder(Catalog.builtin(), builtin=True).build([source])


class _Builder:
    def __init__(self, catalog: Catalog, builtin: bool = False) -> None:
        self.aliases: dict[str, Alias] = {}
        self.callers = Callers()
        self.exposed: list[str] = []
        self.hidden: list[str] = []
        self.tests: list[RuleTest] = []
        self._catalog = catalog
        self._builtin = builtin
        self._errors = Errors()
        self._models: list[RuleBlock] = []
        self._aliased: dict[str, RuleBlock] = {}
        self._alias_nodes: dict[str, nodes.AliasBlock] = {}

    def build(self, sources: Iterable[Source]) -> Layer:
        statements: list[nodes.Statement] = []
        for source in sources:
            with self._errors.caught():
                statements += parse_file(source)
        for node in statements:  # first, so that a rule may name a caller that a later file declares
            if isinstance(node, nodes.CallerLine):
                with self._errors.caught():
                    self.callers.declare(Caller(_name(node.name, "a caller's name"), node.name.place), node.signs)
        # The top levels of all files are one scope.
        top = self._block([node for node in statements if isinstance(node, nodes.Scoped)])
        for node in statements:
            with self._errors.caught():
                self._add(node)
        for node in self._alias_nodes.values():
            with self._errors.caught():
                self._refuse_chain(node)
        self._errors.raise_any()
        return Layer(top, tuple(self._models), self._aliased)

    def _block(self, body: list[nodes.Scoped], patterns: tuple[Pattern, ...] = ()) -> RuleBlock:
        return RuleBlock(read_scope(body, self._catalog, self._errors, self.callers), patterns, self._builtin)

    def _add(self, node: nodes.Statement) -> None:
        if isinstance(node, nodes.Model):
            patterns = tuple(Pattern(_name(word, "a pattern"), word.place) for word in node.patterns)
            self._models.append(self._block(node.body, patterns))
        elif isinstance(node, nodes.AliasBlock):
            self._add_alias(node)
        elif isinstance(node, nodes.Expose):
            self.exposed += map(_path, node.paths)
        elif isinstance(node, nodes.Hide):
            self.hidden += map(_path, node.paths)
        elif isinstance(node, nodes.Test):
            self.tests.append(read_test(node, self._catalog, self.callers))

    def _add_alias(self, node: nodes.AliasBlock) -> None:
        name, target = _name(node.name, "an alias"), _name(node.target, "an alias's model")
        key = name.casefold()
        if first := self._alias_nodes.get(key):
            error = node.name.place.report(f"the alias {quoted(name)} is already defined at {first.name.place.origin}")
            raise ConfigError(f"{error}\n{first.name.place.report('the first is here', 'note')}")
        self._alias_nodes[key] = node
        is_glob = "*" in name or "?" in name  # brackets alone are part of a name, as in `opus[1m]`
        glob = Pattern(name, node.name.place) if is_glob else None
        self.aliases[key] = Alias(name, target, node.name.place, glob)
        self._aliased[key] = self._block(node.body)

    def _refuse_chain(self, node: nodes.AliasBlock) -> None:
        other = self.aliases.get(node.target.text.casefold())
        if other and other.target.casefold() != other.name.casefold():
            raise node.target.place.error(
                f"{quoted(other.name)} is itself an alias, at {other.origin}; expected a model that the engine serves"
            )


def _name(word: nodes.Word, what: str) -> str:
    if not word.text.strip():
        raise word.place.error(f"{what} cannot be empty")
    if not word.text.isprintable():
        raise word.place.error(f"{what} cannot hold characters that do not print")
    return word.text


def _path(word: nodes.Word) -> str:
    segments = word.text.split("/")
    if not _PATH.fullmatch(word.text) or "." in segments or ".." in segments:
        raise word.place.error(f'expected a plain path such as "/flush_cache", found {quoted(word.text)}')
    if segments[1] == "_sidecar":
        raise word.place.error("/_sidecar is the sidecar's own, and is never forwarded")
    return word.text
