"""Guesses at token counts, for where the engine's tokenizer cannot be asked."""

import math
import re

_BYTES_IN_A_TOKEN = 4
_ENCODED_MEDIA = re.compile(rb"base64,[A-Za-z0-9+/]+")


def estimated_tokens(text_bytes: int) -> int:
    return math.ceil(text_bytes / _BYTES_IN_A_TOKEN)


def estimated_prompt_tokens(chat: bytes) -> int:
    return estimated_tokens(len(_ENCODED_MEDIA.sub(b"", chat)))
