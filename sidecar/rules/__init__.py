"""The rules language: rule text becomes an immutable RuleSet, and a RuleSet and a request give a Policy.

`syntax` parses text into `nodes`; `build` checks those against `settings` and `options` and makes the `ruleset`.
Nothing here reads a file, except the shipped grammar and built-in rules.
"""

from sidecar.rules.build import parse_rules
from sidecar.rules.options import Options, ParserChoice
from sidecar.rules.ruleset import Alias, Policy, Ruled, RuleSet, Scope, Situation
from sidecar.rules.settings import EFFORTS, KWARGS, SYSTEM_PROMPT, ChoiceKind, Effort, Mode, Strength
from sidecar.rules.values import Share

__all__ = [
    "EFFORTS",
    "KWARGS",
    "SYSTEM_PROMPT",
    "Alias",
    "ChoiceKind",
    "Effort",
    "Mode",
    "Options",
    "ParserChoice",
    "Policy",
    "RuleSet",
    "Ruled",
    "Scope",
    "Share",
    "Situation",
    "Strength",
    "parse_rules",
]
