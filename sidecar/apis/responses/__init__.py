"""The Responses API, served from the engine's chat route.

`request` reads a request and writes its chat, with `tools` and `history`. `encoder` writes the reply, with `output` and
`resource`. Stored items are the server's business: it resolves them before the chat is written.
"""

from sidecar.apis.responses.api import ERRORS, ResponsesApi
from sidecar.apis.responses.request import ResponsesRequest
from sidecar.apis.responses.wire import EngineOnlyError

__all__ = ["ERRORS", "EngineOnlyError", "ResponsesApi", "ResponsesRequest"]
