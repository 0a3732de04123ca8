"""Why a request failed, for its log line. The words are the sidecar's own, since an error may quote a prompt."""

import re

from sidecar.engines import Refusal
from sidecar.errors import RequestError

OF_OUTCOME = {
    "client_closed": "the client left before the end",
    "engine_error": "the engine reported an error in its reply, or ended it early",
    "length_in_reasoning": "max_tokens ran out while the model was still reasoning",
    "call_cut_off": "the reply ended inside a tool call",
    "call_malformed": "the model wrote a tool call that does not parse",
    "call_invalid": "a tool call breaks its schema, or names a tool that the model may not call",
    "required_call_missing": "a tool call was required, and the model made none",
    "answer_invalid": "the answer breaks the JSON schema of the request",
    "empty_answer": "the model reasoned and gave no answer, and a second try did not help",
    "markup_in_answer": "the answer holds a marker of the model's format, and perhaps its reasoning",
    "markup_recovered": "the engine's own parser left markup in the answer",
}
"""For a failure of which nothing more exact is known."""

_OF_OWN_STATUS = {
    400: "the request is not valid",
    404: "the route is closed, or the request names something that does not exist",
    408: "the body came too slowly",
    413: "the request is over a limit on its size",
    415: "the body has an unknown Content-Encoding",
    503: "the sidecar is stopping, has no room for the body, or cannot reach its store",
}
_OF_ENGINES_STATUS = {
    401: "it does not accept the key",
    403: "it does not accept the key",
    404: "it has no such route or model",
    429: "it has too many requests",
}
_MEMBER = re.compile(r"[a-z_]{1,32}", re.ASCII)


def of_own_refusal(error: RequestError) -> str:
    if error.status == 404 and error.param == "model":
        return "the model is neither served nor an alias"
    cause = _OF_OWN_STATUS.get(error.status, f"the sidecar answered {error.status}")
    if member := _MEMBER.match(error.param or ""):  # only the outermost name: those inside it are the client's
        return f"{cause}: see its {member[0]}"
    return cause


def of_engines_refusal(refusal: Refusal) -> tuple[str, str]:
    """The outcome and its cause."""
    outcome = "engine_refused" if 400 <= refusal.status < 500 else "engine_error"
    cause = f"the engine answered {refusal.status}"
    if refusal.overflow:
        return outcome, f"{cause}: the request does not fit its context"
    if detail := _OF_ENGINES_STATUS.get(refusal.status):
        return outcome, f"{cause}: {detail}"
    return outcome, cause
