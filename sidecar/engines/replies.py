"""Until every caller imports from the package."""

from sidecar.engines import UNKNOWN_STYLE, Engine, ReplyStyle

__all__ = ["UNKNOWN_STYLE", "ReplyStyle", "reply_style"]


def reply_style(engine: Engine) -> ReplyStyle:
    return engine.reply_style
