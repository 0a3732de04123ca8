"""Plans SGLang's /generate, where the client wrote the prompt, and `require_reasoning` arms the gate."""

from typing import Any

from sidecar import jsonio
from sidecar.errors import RequestError
from sidecar.formats import Start
from sidecar.jsonio import Json
from sidecar.request.constraints import tag_format, whole_tag
from sidecar.request.draft import Draft
from sidecar.request.facts import block_state, generation_prompt
from sidecar.request.opening import usual_start
from sidecar.request.ownership import Section
from sidecar.request.plan import Plan
from sidecar.request.profile import Profile
from sidecar.request.spellings import Asked

_GRAMMARS = ("structural_tag", "json_schema", "regex", "ebnf")
_PARAMS = "sampling_params"


def plan_generate(draft: Draft) -> Plan:
    body, profile = draft.body, draft.profile
    given = body.get(_PARAMS)
    params: list[Json] = given if isinstance(given, list) else [given or {}]
    if not all(isinstance(entry, dict) for entry in params):
        raise RequestError(f"{_PARAMS} must be an object, or an array of objects", _PARAMS)
    if (
        profile.syntax.reasoning is None
        or not profile.engine.reads_require_reasoning
        or not any(map(_has_grammar, params))
    ):
        return draft.plan()

    starts = _starts(draft, len(params))
    if not isinstance(given, list) and len(set(starts)) > 1:
        params = params * len(starts)  # one set of parameters no longer fits every prompt
    pairs = list(zip(params, starts, strict=False))
    armed = _arm_gate(draft, [start for entry, start in pairs if _has_grammar(entry)])
    fitted = [_fitted(draft, entry, start, armed) for entry, start in pairs] + params[len(pairs) :]
    if fitted != params:
        body.set(_PARAMS, fitted if isinstance(given, list) or len(fitted) > 1 else fitted[0])
    return draft.plan()


def _has_grammar(params: Json) -> bool:
    return any(params.get(name) for name in _GRAMMARS)


def _starts(draft: Draft, count: int) -> list[Start]:
    """Where each prompt leaves the model."""
    usual = draft.thinking(Asked()).acts
    text = draft.body.get("text")
    if text is None:
        modes = [mode or usual for mode in _modes_of_ids(draft)]
        starts = [Start.AFTER if mode == "off" else usual_start(draft.profile, mode) for mode in modes]
        return starts * count if len(starts) == 1 else starts
    texts = text if isinstance(text, list) else [text] * count
    return [_start_after(str(prompt), draft.profile, usual) for prompt in texts]


def _modes_of_ids(draft: Draft) -> list[str | None]:
    """For each list of token ids, the thinking mode in which the template ends a prompt with the same tokens."""
    endings = draft.profile.engine.endings
    length = max(map(len, endings), default=0)
    known = {tuple(b"%d" % token for token in ending): mode for ending, mode in endings.items()}
    lists = [text for text in bytes(draft.body.raw("input_ids") or b"").split(b"]") if text.strip()]
    tails = (text.rpartition(b"[")[2].rsplit(b",", length)[-length:] for text in lists)
    return [known.get(tuple(token.strip() for token in tail)) for tail in tails] or [None]


def _start_after(prompt: str, profile: Profile, usual: str | None) -> Start:
    reasoning, rendered = profile.syntax.reasoning, profile.engine.prompts
    assert reasoning is not None
    if state := block_state(prompt, reasoning):
        return Start.INSIDE if state == "open" else Start.AFTER
    if profile["reasoning_starts"] == "prompt":
        return Start.INSIDE if prompt.rfind(reasoning.opener) > prompt.rfind(reasoning.closer) else Start.AFTER
    if rendered and rendered["on"] != rendered["off"]:
        asks_for_thought = prompt.endswith(generation_prompt(rendered["on"]))
        if generation_prompt(rendered["on"]) != generation_prompt(rendered["off"]) or not asks_for_thought:
            return Start.BEFORE if asks_for_thought else Start.AFTER
    return Start.AFTER if usual == "off" else Start.BEFORE


def _arm_gate(draft: Draft, starts: list[Start]) -> bool:
    """One boolean serves a whole batch, so it is true only if every constrained prompt will reason."""
    profile = draft.profile
    required = draft.body.get("require_reasoning", bool)
    if required is None:
        required = bool(profile.gate.value) and Start.AFTER not in starts
        draft.body.set("require_reasoning", required)
        why = profile.gate.why if Start.AFTER not in starts else "a prompt leaves no reasoning to come"
        draft.ledger.decide("require_reasoning", required, why)
    else:
        draft.ledger.decide("require_reasoning", required, "the request's require_reasoning")
    return required and (bool(profile.gate.value) or profile.lifts_gate)


def _fitted(draft: Draft, params: Json, start: Start, armed: bool) -> Json:
    owner = "engine" if armed else "nobody" if start is Start.AFTER else "sidecar"
    draft.ledger.decide("reasoning_owner", owner, "require_reasoning, and the end of the prompt")
    given: Any = params.get("structural_tag")
    if not given or (owner == "sidecar" and not draft.profile.engine.takes_tags):
        return params
    tag = tag_format(given, f"{_PARAMS}.structural_tag")
    fitted = Section(owner, start).fit(draft.profile.syntax, tag, draft.ledger.notes)
    return params if fitted is None else {**params, "structural_tag": jsonio.dumps(whole_tag(fitted)).decode()}
