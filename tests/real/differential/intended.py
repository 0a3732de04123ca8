"""Every way in which a reply through the sidecar may differ from the bare engine's, and why. Any other is a fault."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.real.differential.compare import ABSENT, Difference


@dataclass(frozen=True)
class Intended:
    reason: str
    paths: str
    """A pattern for the members that it may change."""
    applies: Callable[[Difference], bool]

    def covers(self, difference):
        return bool(re.search(self.paths, difference.path)) and self.applies(difference)


def _only_the_sidecar_delivers_the_wish(difference):
    wish = difference.case.wish
    return difference.through.said() == wish and difference.bare.said() != wish


def _is_a_cut_call(difference):
    return difference.bare.members.get("choices.0.finish_reason") == "length" and difference.now == ABSENT


def _is_the_sidecars_own_refusal(difference):
    return difference.through.members.get("error.type") == "invalid_request_error"


INTENDED = (
    Intended(
        "A request that the bare engine refuses is served, where its meaning is clear.",
        "^status$",
        lambda difference: difference.bare.failed and not difference.through.failed,
    ),
    Intended(
        "The client gets exactly what the model wanted to say, where the bare engine ignores a thinking switch, leaks "
        "a marker, or has a grammar that refuses valid arguments. Token counts follow the text.",
        r"^usage\.|token_ids|weight_versions|\.(logprobs|finish_reason|message\.(content|reasoning|tool_calls))",
        _only_the_sidecar_delivers_the_wish,
    ),
    Intended(
        "A call that the token limit cut short is left out, so that no client runs half a call.",
        r"\.tool_calls\.",
        _is_a_cut_call,
    ),
    Intended(
        "A request that the sidecar itself finds malformed gets the engine's status, with an error in OpenAI's shape.",
        r"^(error\.)?(object|message|type|param|code)$",
        _is_the_sidecars_own_refusal,
    ),
)
