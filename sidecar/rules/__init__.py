"""The rules language: rule text becomes an immutable RuleSet, and a RuleSet and a request give a Policy.

`syntax` parses text into `nodes`; `build` checks those against `settings` and makes the `ruleset`. Nothing here
reads a file, except the shipped grammar and built-in rules.
"""

from sidecar.rules.build import parse_rules
from sidecar.rules.ruleset import Alias, Policy, Ruled, RuleSet, Scope
from sidecar.rules.settings import EFFORTS, ParserChoice
from sidecar.rules.values import Share

__all__ = ["EFFORTS", "Alias", "ParserChoice", "Policy", "RuleSet", "Ruled", "Scope", "Share", "parse_rules"]
