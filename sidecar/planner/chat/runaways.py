"""Decides whether a generation that runs away is ended."""

from sidecar.planner.chat.request import ChatRequest
from sidecar.planner.context import Context
from sidecar.planner.sampling import Sampling


def ends_runaways(context: Context, request: ChatRequest, sampling: Sampling) -> bool:
    """Not for a client that makes the model write on, or that wants every token of the generation."""
    is_meant_to_ramble = sampling.values.get("ignore_eos") or sampling.values.get("min_tokens")
    return context.profile.on_loop != "pass" and not is_meant_to_ramble and not request.wants_token_details
