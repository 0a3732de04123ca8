"""Everything that touches a socket while serving.

`proxy` makes each request a `ClientRequest`, reads its body and gives it to the handler that `routes` chooses. A
`forwarder` carries it to the engine and the reply back, over `http`. `watch` keeps the rules and the facts about the
engine current, and `report` tells what happened. `process` and `workers` add signals and processes.
"""

from sidecar.server.app import Sidecar, running
from sidecar.server.settings import Settings

__all__ = ["Settings", "Sidecar", "running"]
