"""Every error that the sidecar raises on purpose."""


class SidecarError(Exception):
    """An error whose message is meant for a person."""


class ConfigError(SidecarError):
    """A file of the operator's that cannot be loaded. The message is complete, with `file:line:column` if it can."""


class RequestError(SidecarError):
    """A request that is answered with an error in OpenAI's shape. `param` names the field at fault."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.param = param
        self.status = status


class EngineError(SidecarError):
    """The engine could not be reached, or broke off its reply."""


class EngineGoneError(EngineError):
    """Nothing accepts a connection at the engine's address."""


class EngineTimeoutError(EngineError):
    """The engine did not answer in time. It may be busy, or it may hang."""


class EngineLockedError(EngineError):
    """The engine is there, but refuses the probe's credentials."""


class CallTooLongError(SidecarError):
    """A stream would have to hold more text for one tool call than the limit allows."""
