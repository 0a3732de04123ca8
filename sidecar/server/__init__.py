"""Everything that touches a socket while serving.

A request passes `routes` (is this route open?), `bodies` (is it within the limits?) and `proxy` (plan it), goes to the
engine over a pooled `connection`, and comes back through `relay`. `clients` ends every wait for a client, and
`watch` keeps the facts about the engine current. `process` and `workers` add signals and processes.
"""

from sidecar.server.app import Sidecar, running
from sidecar.server.settings import Settings

__all__ = ["Settings", "Sidecar", "running"]
