"""Engine replies as bytes, and what a client makes of the sidecar's."""

import json

from sidecar.response import rewriter_for

DONE = b"data: [DONE]\n\n"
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


def rewrite(plan, *reads, status=200, **options):
    """The rewriter, and all that it wrote."""
    rewriter = rewriter_for(plan, status, not reads[0].startswith(b"{"), **options)
    return rewriter, b"".join(map(rewriter.feed, reads)) + rewriter.end()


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
