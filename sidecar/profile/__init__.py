"""What follows from the rules, the engine, the model and the caller, worked out once."""

from sidecar.profile.decisions import Decision, Ledger, RequestSource, RuleSource, claim, requested, ruled, strongest
from sidecar.profile.facts import block_state, generation_prompt
from sidecar.profile.profile import Profile, describe_learning, misreads, profile_for, wants_learning

__all__ = [
    "Decision",
    "Ledger",
    "Profile",
    "RequestSource",
    "RuleSource",
    "block_state",
    "claim",
    "describe_learning",
    "generation_prompt",
    "misreads",
    "profile_for",
    "requested",
    "ruled",
    "strongest",
    "wants_learning",
]
