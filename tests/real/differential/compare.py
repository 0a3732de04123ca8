"""What a client of the bare engine would lose by moving to the sidecar."""

import re
from dataclasses import dataclass

from tests.real.differential.cases import Case
from tests.real.differential.replies import Observed

ABSENT = "<absent>"
# These differ between two replies of the bare engine itself, so only their types are compared.
_VARIES = re.compile(
    r"(^|\.)(id|item_id|call_id|signature|created|created_at|completed_at|sequence_number|logprob|cached_tokens)$"
    r"|top_logprobs\.|token_logprobs\.|meta_info\.|cache_\w+_tokens|prompt_tokens_details"
)
_CHAT_CALL_ID = re.compile(r"tool_calls\.\d+\.id$")


@dataclass(frozen=True)
class Difference:
    case: Case
    bare: Observed
    through: Observed
    path: str
    """A member's; or "status"; or "every chunk's NAME"."""
    was: object
    now: object

    def __str__(self):
        return f"{self.path}: {self.was!r:.100} became {self.now!r:.100}"


def differences(case, bare, through):
    """A member that only the sidecar's reply has is no loss."""
    if bare.failed != through.failed or bare.status != through.status:
        return [Difference(case, bare, through, "status", bare.status, (through.status, through.members))]
    found = [
        Difference(case, bare, through, path, was, through.members.get(path, ABSENT))
        for path, was in bare.members.items()
        if not _is_kept(path, was, through.members, is_chosen=was == case.body.get("request_id"))
    ]
    for name in sorted(bare.in_every_event - through.in_every_event):
        found.append(Difference(case, bare, through, f"every chunk's {name}", "present", ABSENT))
    return found


def _is_kept(path, was, members, is_chosen):
    """`is_chosen`: the client chose the value, as it may an id."""
    varies = _VARIES.search(path) and not _CHAT_CALL_ID.search(path) and not (was and is_chosen)
    if path in members:
        return members[path] == was or (varies and type(members[path]) is type(was))
    was_empty = was in (None, [], {})
    if was_empty or varies:  # the same member, with something in it; or one more or less of a kind that varies
        parent = path if was_empty else path[: _VARIES.search(path).end()]
        return any(other.startswith(parent.rstrip(".") + ".") for other in members)
    return False
