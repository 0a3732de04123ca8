"""Reasoning that a client only carries to its next turn: in `encrypted_content`, or in a thinking block's signature.

It is encoded, not encrypted: the client could have asked for the text, and so no key has to be shared by a fleet.
"""

import base64

_PREFIX = "sidecar1."


def seal(text: str) -> str:
    return _PREFIX + base64.b64encode(text.encode(errors="replace")).decode()


def unseal(blob: object) -> str | None:
    """None for a blob that another server made."""
    if not isinstance(blob, str) or not blob.startswith(_PREFIX):
        return None
    try:
        return base64.b64decode(blob.removeprefix(_PREFIX), validate=True).decode()
    except ValueError:
        return None
