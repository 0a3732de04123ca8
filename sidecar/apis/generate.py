"""Reads the token counts in a reply to SGLang's /generate, which has them in each result's `meta_info`."""

import msgspec
from msgspec import Struct

from sidecar.jsonio import Json
from sidecar.planner import Plan
from sidecar.planner.routes.raw_prompt import samples_per_prompt
from sidecar.reply.sse import split_events, take_data


class _Counts(Struct):
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int | None = None


class _Result(Struct):
    meta_info: _Counts
    index: int = 0
    """Only a stream has it."""


_read_event = msgspec.json.Decoder(_Result).decode
_read_whole = msgspec.json.Decoder(_Result | list[_Result]).decode


class GenerateUsage:
    """The latest counts of each result. What is no result, such as an error, is passed over."""

    def __init__(self) -> None:
        self._counts: dict[int, _Counts] = {}

    def take_events(self, block: bytes) -> None:
        for event in split_events(block):
            try:
                result = _read_event(take_data(event)[1] or b"")
            except (ValueError, RecursionError):
                continue
            self._counts[result.index] = result.meta_info

    def take_whole(self, body: bytes) -> None:
        try:
            results = _read_whole(body)
        except (ValueError, RecursionError):
            return
        listed = results if isinstance(results, list) else [results]
        self._counts = {index: result.meta_info for index, result in enumerate(listed)}

    def usage(self, plan: Plan) -> Json | None:
        """In chat's words. As there, a prompt counts once, however many samples it has."""
        if not self._counts:
            return None
        samples = samples_per_prompt(plan) if len(self._counts) > 1 else 1
        prompts = {index // samples: counts.prompt_tokens for index, counts in self._counts.items()}
        reasoning = sum(counts.reasoning_tokens or 0 for counts in self._counts.values())
        return {
            "prompt_tokens": sum(prompts.values()),
            "completion_tokens": sum(counts.completion_tokens for counts in self._counts.values()),
            "reasoning_tokens": reasoning or None,
        }
