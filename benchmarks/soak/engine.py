"""The load engine, made to play each request's Scene, and to refuse a history that is not the scene's own.

python -m benchmarks.soak.engine PORT
"""

import asyncio
import sys
from dataclasses import dataclass
from itertools import accumulate

import msgspec
import uvloop

from benchmarks.load.engine import STREAM_HEAD, Connection, framed, serve, whole
from benchmarks.load.script import MODEL
from benchmarks.soak.scenes import Plot, Scene

PACE_SECONDS = 0.1
TOKENS_A_CHUNK = 3  # more than one, so that the sidecar has to ask /tokenize for the reasoning's count


class WrongHistoryError(Exception):
    pass


@dataclass
class Generation:
    name: str
    pieces: list[str]
    finish: str = "stop"
    matched_stop: str | None = None

    def stop_at(self, stop: str, keeps_it: bool) -> None:
        text = "".join(self.pieces)
        if stop in text:
            end = text.index(stop) + (len(stop) if keeps_it else 0)
            starts = accumulate(map(len, self.pieces), initial=0)
            self.pieces = [piece[: end - at] for piece, at in zip(self.pieces, starts, strict=False) if at < end]
            self.matched_stop = stop

    def chunks(self) -> list[str]:
        return ["".join(self.pieces[at : at + TOKENS_A_CHUNK]) for at in range(0, len(self.pieces), TOKENS_A_CHUNK)]

    def whole(self) -> dict:
        message = {"role": "assistant", "content": "".join(self.pieces), "tool_calls": None}
        return self._envelope("chat.completion", [self._finished(message=message)], usage=self._usage())

    def text_event(self, **delta: str) -> bytes:
        return self._event([{"index": 0, "delta": delta, "finish_reason": None, "matched_stop": None}])

    def last_events(self, with_usage: bool) -> bytes:
        usage = self._event([], usage=self._usage()) if with_usage else b""
        return self._event([self._finished(delta={})]) + usage + b"data: [DONE]\n\n"

    def _finished(self, **part: dict) -> dict:
        return {"index": 0, **part, "finish_reason": self.finish, "matched_stop": self.matched_stop}

    def _usage(self) -> dict:
        return {"prompt_tokens": 90, "total_tokens": 90 + len(self.pieces), "completion_tokens": len(self.pieces)}

    def _event(self, choices: list[dict], **more: dict) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode(self._envelope("chat.completion.chunk", choices, **more))

    def _envelope(self, kind: str, choices: list[dict], **more: dict) -> dict:
        return {"id": self.name, "object": kind, "created": 1798172189, "model": MODEL, "choices": choices, **more}


def generation_for(body: dict) -> Generation:
    messages = body["messages"]
    questions = [at for at, message in enumerate(messages) if message["role"] == "user"]
    scenes = [Scene.found_in(str(messages[at]["content"])) for at in questions]
    scene = scenes[-1]
    if scene is None:  # a check that the server is up
        return Generation("none", ["Hello.", "</think>", "Hello."])
    if [each.name for each in scenes] != [f"{scene.conversation}.{turn}" for turn in range(scene.turn + 1)]:
        raise WrongHistoryError(f"the history of {scene.name} has lost or gained a turn")
    if any(each.name not in str(messages[at + 1]) for each, at in zip(scenes[:-1], questions, strict=False)):
        raise WrongHistoryError(f"the history of {scene.name} has lost a reply")

    is_second = messages[-1]["role"] == "assistant" or body.get("chat_template_kwargs", {}).get("thinking") is False
    generation = Generation(scene.name, scene.second_generation() if is_second else scene.first_generation())
    if scene.plot is Plot.LOOP and not is_second:
        generation.finish = "length"
    for stop in body.get("stop") or ():
        generation.stop_at(stop, keeps_it=body.get("no_stop_trim", False))
    return generation


class SceneConnection(Connection):
    playing: asyncio.Task | None = None

    def answer_chat(self, request):
        body = msgspec.json.decode(request)
        try:
            self.playing = asyncio.create_task(self.play(generation_for(body), body))
        except WrongHistoryError as error:
            self.transport.write(whole({"message": str(error)}, b"400 Bad Request"))

    def connection_lost(self, exc):
        if self.playing:
            self.playing.cancel()

    async def play(self, generation: Generation, body: dict) -> None:
        if not body.get("stream"):
            await asyncio.sleep(PACE_SECONDS * len(generation.chunks()))
            self.transport.write(whole(generation.whole()))
            return
        self.transport.write(STREAM_HEAD + framed(generation.text_event(role="assistant", content="")))
        for text in generation.chunks():
            await asyncio.sleep(PACE_SECONDS)
            self.transport.write(framed(generation.text_event(content=text)))
        with_usage = body.get("stream_options", {}).get("include_usage", False)
        self.transport.write(framed(generation.last_events(with_usage)) + framed(b""))


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), SceneConnection))
