"""Finds out which content parts an engine refuses, by asking it to tokenize one of each kind.

The parts hold no real picture or sound, so nothing is processed or cached. A model that takes them fails on the data
instead, which is why only the engine's own words count as a refusal.
"""

import re
from dataclasses import replace

from sidecar.engines.client import Answer, Client
from sidecar.engines.histories import Histories
from sidecar.jsonio import Json

# The wordings of SGLang 1.0.1, and of vLLM 0.35 for a text model and for a kind that a model lacks.
_NOT_TAKEN = re.compile(r"only supports text input|is not a multimodal model|At most 0 \w+\(s\)")
_MEDIA = {
    "image/png": ("image_url", "input_image"),
    "audio/wav": ("audio_url", "input_audio"),
    "video/mp4": ("video_url",),
}
_MADE_UP = "sidecar_probe"


async def with_parts(histories: Histories, client: Client, read_parts: tuple[str, ...]) -> Histories:
    """`read_parts` are the types that the release reads. Nothing is generated."""
    if not histories.taken:
        return histories  # the engine renders no chat
    refused: set[str] = set()
    for media_type, names in _MEDIA.items():
        answer = await _tokenize(client, {"type": names[0], names[0]: {"url": f"data:{media_type};base64,AAAA"}})
        if _NOT_TAKEN.search(answer.error):
            refused.update(names)
    refuses_others = (await _tokenize(client, {"type": _MADE_UP})).status in (400, 422)
    known = read_parts if refuses_others else ()
    return replace(histories, refused_parts=frozenset(refused), known_parts=frozenset(known))


async def _tokenize(client: Client, part: Json) -> Answer:
    return await client.post("/tokenize", client.greeting({"messages": [{"role": "user", "content": [part]}]}))
