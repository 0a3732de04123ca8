"""An engine that writes one text, and obeys `stop`, `max_tokens` and `stream` as the real ones do."""

import json
import re
from dataclasses import dataclass, field

from sidecar.exchange import Exchange, Purpose
from tests.reply.wire import DONE, MODEL_INFO, chunk, read, usage_chunk, whole

_TOKEN = re.compile(r"<[^<>\s]*>| ?\w+|\s|.")


@dataclass
class Turn:
    exchange: Exchange
    data: bytes = b""
    asked: list = field(default_factory=list)
    tokens: int = 0
    """Those that the engine got to generate."""

    @property
    def said(self):
        """Reasoning, content, calls as (name, arguments), and the finish reason."""
        reasoning, content, calls, finish = read(self.data)
        return reasoning, content, [(name, json.loads(arguments)) for _, name, arguments in calls], finish


def generated(text, body):
    """The tokens, the finish reason and the stop string."""
    tokens = _TOKEN.findall(text)
    most = body.get("max_tokens") or body.get("max_completion_tokens") or len(tokens) + 1
    text, finish = "".join(tokens[:most]), "length" if len(tokens) >= most else "stop"
    found = [(text.find(stop) + len(stop), -len(stop), stop) for stop in body.get("stop") or () if stop in text]
    if not found:
        return tokens[:most], finish, None
    end, _, stop = min(found)
    return _TOKEN.findall(text[: end - len(stop)]), "stop", stop


def take_turn(exchange, *texts, tokens_a_chunk=1):
    """Each generation writes the next text, or the last one again."""
    turn = Turn(exchange)
    while attempt := exchange.next_attempt():
        body = json.loads(attempt.body or b"{}")
        if attempt.purpose is Purpose.LOOK_UP:
            reads = [MODEL_INFO]
        elif attempt.purpose is Purpose.COUNT:
            reads = [json.dumps({"count": len(_TOKEN.findall(body.get("prompt", "Hi")))}).encode()]
        else:
            text = texts[min(len(turn.asked), len(texts) - 1)]
            turn.asked.append(body)
            reads = _reply(turn, body, text, tokens_a_chunk)
        exchange.engine_head(200, streamed=bool(body.get("stream")))
        for data in reads:
            turn.data += exchange.feed(data)
            if exchange.abandon_attempt:
                break
        turn.data += exchange.end_attempt()
    turn.data += exchange.close()
    return turn


def _reply(turn, body, text, tokens_a_chunk):
    tokens, finish, stop = generated(text, body)
    row = {"matched_stop": stop}
    if not body.get("stream"):
        turn.tokens += len(tokens)
        yield whole("".join(tokens), finish=finish, usage=_usage(len(tokens)), row=row)
        return
    counts = (body.get("stream_options") or {}).get("continuous_usage_stats")
    yield chunk({"role": "assistant", "content": ""})
    for start in range(0, len(tokens), tokens_a_chunk):
        some = tokens[start : start + tokens_a_chunk]
        turn.tokens += len(some)
        yield chunk({"content": "".join(some)}, **({"usage": _usage(start + len(some))} if counts else {}))
    yield from (chunk({}, finish, row=row), usage_chunk(_usage(len(tokens))), DONE)


def _usage(tokens):
    return {"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": 10 + tokens}
