"""Only the engine's own word that the model lacks a medium makes the sidecar leave that medium out."""

import pytest

from sidecar.engines import Histories, Shape
from sidecar.engines.client import Answer
from sidecar.engines.probe import with_parts

RENDERS = Histories(taken=frozenset({Shape.SYSTEM}))
SOUND = {"audio_url", "input_audio"}
ALL_MEDIA = {"image_url", "input_image", "video_url", *SOUND}


class Refusing:
    def __init__(self, usual, **by_type):
        self._usual, self._by_type = usual, by_type

    def greeting(self, members):
        return members

    async def post(self, path, body):
        kind = body["messages"][0]["content"][0]["type"]
        return Answer(400, {"message": self._by_type.get(kind, self._usual)})


@pytest.mark.parametrize(
    ("client", "refused"),
    [
        (Refusing("Model only supports text input; received unsupported content type 'image_url'."), ALL_MEDIA),
        (Refusing("Qwen/Qwen3-8B is not a multimodal model"), ALL_MEDIA),
        (Refusing("cannot identify image file", audio_url="At most 0 audio(s) may be provided in one prompt."), SOUND),
        (Refusing("cannot identify image file"), set()),
    ],
)
async def test_a_medium_is_refused_only_in_the_engines_own_words(client, refused):
    assert (await with_parts(RENDERS, client, ())).refused_parts == refused


async def test_nothing_is_known_of_an_engine_that_renders_no_chat():
    assert await with_parts(Histories(), Refusing("prompt: Field required"), ("text",)) == Histories()
