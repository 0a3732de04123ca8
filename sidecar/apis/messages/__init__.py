"""Anthropic's Messages API, served from the engine's chat route."""

from sidecar.apis.messages.api import MessagesApi
from sidecar.apis.messages.request import Translation, to_chat
from sidecar.apis.translating import read_request

__all__ = ["MessagesApi", "Translation", "read_request", "to_chat"]
