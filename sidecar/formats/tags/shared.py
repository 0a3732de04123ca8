"""One grammar for the calls to many tools.

xgrammar compiles each `grammar` node by itself, with its own rules for strings, numbers and whitespace, and each tag's
opening text letter by letter. In one grammar, the tools share all that.
"""

from sidecar.formats.tags.ebnf import Rules, literal
from sidecar.formats.tags.nodes import GAP, Node, sequence
from sidecar.formats.template import shared_start


def fragment(ebnf: str) -> Node:
    """A stand-in for a node, which refers to rules that are kept elsewhere. Only `as_one_tag` can read it."""
    return {"type": "fragment", "ebnf": ebnf}


def as_one_tag(rules: Rules, tags: list[Node]) -> Node:
    """Any one of the tags, which have the same end. What they all begin with stays where a trigger can find it."""
    begin = shared_start([entry["begin"] for entry in tags])
    rests = [sequence(entry["begin"].removeprefix(begin), entry["content"]) for entry in tags]
    grammar = rules.render(" | ".join(_written(rules, rest) for rest in rests))
    return tags[0] | {"begin": begin, "content": {"type": "grammar", "grammar": grammar}}


def _written(rules: Rules, node: Node) -> str:
    match node["type"]:
        case "fragment":
            return str(node["ebnf"])
        case "const_string":
            return literal(node["value"])
        case "regex" if node == GAP:
            return rules.add(r'(" " | "\n"{1,4})?')
        case "regex":  # the others repeat one class of characters, which EBNF spells alike
            return rules.add(node["pattern"])
        case "optional":
            return rules.add(f"({_written(rules, node['content'])})?")
        case "or":
            return rules.named(_written(rules, element) for element in node["elements"])
        case "sequence":
            first, *others = node["elements"]
            return " ".join([_written(rules, first), *(rules.named([_written(rules, other)]) for other in others)])
    raise ValueError(f"a {node['type']} node has no EBNF")
