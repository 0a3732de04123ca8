"""`sidecar_details`. None of this runs for a request that does not ask.

`recording` reads the engine's bytes a second time, beside the reply, and keeps each generation's text. `entries` says
what is shown of those, and `writer` adds that to what the client is sent.
"""

from sidecar.exchange.details.recording import Recorder
from sidecar.exchange.details.writer import DetailsWriter

__all__ = ["DetailsWriter", "Recorder"]
