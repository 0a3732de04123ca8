"""Engine replies as bytes, and what a client makes of the sidecar's."""

import json

from sidecar.exchange import Exchange, Purpose
from sidecar.exchange.parsed import ParsedReply
from sidecar.reply.assembler import Assembler
from sidecar.reply.decoder import StreamDecoder

DONE = b"data: [DONE]\n\n"
MODEL_INFO = b'{"model_path": "/weights", "weight_version": "step-7"}'
USAGE = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14}


def event(value):
    return b"data: %b\n\n" % json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def chunk(delta, finish=None, index=0, row=None, **more):
    choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": finish, **(row or {})}
    return event(
        {"id": "a", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice], **more}
    )


def usage_chunk(usage=USAGE):
    return event({"id": "a", "choices": [], "usage": usage})


def stream(*pieces, finish="stop", end=DONE, row=None):
    """Each piece is the text of `content`, or a whole delta."""
    deltas = [{"role": "assistant", "content": ""}, *({"content": p} if isinstance(p, str) else p for p in pieces)]
    return b"".join(map(chunk, deltas)) + chunk({}, finish, row=row) + end


def whole(*messages, finish="stop", usage=USAGE, row=None):
    rows = [
        {
            "index": index,
            "message": {"role": "assistant", **({"content": message} if isinstance(message, str) else message)},
            "finish_reason": finish,
            **(row or {}),
        }
        for index, message in enumerate(messages)
    ]
    return json.dumps({"id": "a", "model": "m", "choices": rows, "usage": usage}).encode()


def piece(index=0, name=None, arguments=None, call_id=None):
    """A delta from an engine's own tool parser."""
    return {"tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]}


def answer(exchange, *reads, status=200, error=None):
    """Makes the next attempt, to which the engine replies with these reads. Returns what the client is sent."""
    exchange.sent.append(exchange.next_attempt())
    exchange.engine_head(status, streamed=bool(reads) and not reads[0].startswith(b"{"))
    written = b""
    for data in reads:
        if not exchange.abandon_attempt:
            written += exchange.feed(data)
    written += exchange.end_attempt(error)
    while exchange._next and exchange._next.purpose is Purpose.COUNT:
        written += count_words(exchange)
    if exchange._next and exchange._next.purpose is Purpose.LOOK_UP:
        exchange.next_attempt()
        exchange.engine_head(200, streamed=False)
        written += exchange.feed(MODEL_INFO) + exchange.end_attempt()
    return written


def count_words(exchange):
    """Answers as a tokenizer would whose tokens are words, and for which any chat has ten."""
    asked = json.loads(exchange.next_attempt().body)
    exchange.engine_head(200, streamed=False)
    count = len(asked["prompt"].split()) if "prompt" in asked else USAGE["prompt_tokens"]
    return exchange.feed(json.dumps({"count": count}).encode()) + exchange.end_attempt()


def begin(plan, **options):
    """An Exchange whose `sent` lists its attempts."""
    exchange = Exchange(plan, **options)
    exchange.sent = []
    return exchange


def parsed_stream(encoder, reading, max_held, *, retry, fast_path):
    """A reply with no Exchange round it, so that its fast path can be turned off."""
    assembler = Assembler(reading, max_held, retry, encoder.passes_calls)
    return ParsedReply(StreamDecoder(), assembler, encoder, fast_path=fast_path)


def streaming(plan):
    """An Exchange whose engine has sent the head of a stream."""
    exchange = Exchange(plan)
    exchange.next_attempt()
    exchange.engine_head(200, streamed=True)
    return exchange


def converse(plan, *replies, **options):
    """The Exchange, and all that it wrote. Each reply, with its status unless that is 200, answers one attempt."""
    exchange, written = begin(plan, **options), b""
    for reply in replies:
        status, data = reply if isinstance(reply, tuple) else (200, reply)
        written += answer(exchange, data, status=status)
    assert exchange.next_attempt() is None
    return exchange, written + exchange.close()


def rewrite(plan, *reads, status=200, **options):
    """The same for one attempt, whose reply comes in these reads."""
    exchange = begin(plan, recovers=False, **options)
    return exchange, answer(exchange, *reads, status=status) + exchange.close()


def bodies(exchange):
    return [json.loads(attempt.body) for attempt in exchange.sent]


def events(data):
    return [json.loads(line[6:]) for line in data.split(b"\n") if line.startswith(b"data: {")]


def read(data, index=0):
    """Reasoning, content, calls as (id, name, arguments), and the finish reason of one choice."""
    chunks = [json.loads(data)] if data.startswith(b"{") else events(data)
    reasoning, content, calls, finishes = "", "", {}, []
    for row in (row for each in chunks for row in each.get("choices", ()) if row["index"] == index):
        fields = row.get("delta") or row.get("message") or {}
        reasoning += fields.get("reasoning_content") or ""
        content += fields.get("content") or ""
        for position, call in enumerate(fields.get("tool_calls") or ()):
            parts = (call.get("id"), call["function"].get("name"), call["function"].get("arguments"))
            before = calls.get(call.get("index", position), ("", "", ""))
            calls[call.get("index", position)] = tuple(a + (b or "") for a, b in zip(before, parts, strict=True))
        finishes += [row["finish_reason"]] if row["finish_reason"] else []
    assert len(finishes) <= 1
    return reasoning, content, list(calls.values()), finishes[0] if finishes else None
