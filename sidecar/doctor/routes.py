"""Finds the engine's admin routes that lie under /v1/, which the sidecar forwards unless a rule hides them."""

from http import HTTPStatus

from sidecar.doctor.findings import Finding, FindingCode
from sidecar.doctor.subject import Subject
from sidecar.errors import EngineError

# All are vLLM's. SGLang, as of 1.0.1, keeps its own outside /v1/, where routes are closed unless exposed.
_ADMIN_ROUTES = ("/v1/load_lora_adapter", "/v1/unload_lora_adapter", "/v1/fault_tolerance/apply")
_NO_SUCH_ROUTE = "/v1/sidecar_doctor_no_such_route"
_PATIENCE = 15.0  # seconds


async def open_admin_routes(subject: Subject) -> list[Finding]:
    live = [path for path in _ADMIN_ROUTES if not subject.rules.hides(path) and await _takes_posts(subject, path)]
    if not live or await _takes_posts(subject, _NO_SUCH_ROUTE):  # a frontend with a catch-all route shows nothing
        return []
    text = f"Any client of the sidecar can change the engine through {', '.join(live)}."
    return [Finding(FindingCode.ADMIN_ROUTE_OPEN, text, "\n".join(f'hide "{path}"' for path in live))]


async def _takes_posts(subject: Subject, path: str) -> bool:
    """A GET is refused before the route's own code runs, so it changes nothing."""
    try:
        return await subject.client.status_of(path, _PATIENCE) == HTTPStatus.METHOD_NOT_ALLOWED
    except EngineError:
        return False  # the checks report an engine that does not answer
