"""A Script's request as a client of Responses or Messages would send it, and the check of what comes back."""

import json
import re

import msgspec

from benchmarks.load.script import Script

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"


def translated(path: str, chat: bytes) -> bytes:
    asked = msgspec.json.decode(chat)
    messages, functions = asked.pop("messages"), [each["function"] for each in asked.pop("tools")]
    if path == RESPONSES:  # as Codex sends it
        tools = [{"type": "function", **function} for function in functions]
        items = [_input_item(turn) for turn in messages]
        return msgspec.json.encode({**asked, "input": items, "tools": tools, "store": False})
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]
    turns = [{"role": turn["role"], "content": [{"type": "text", "text": turn["content"]}]} for turn in messages]
    if asked.pop("tool_choice", None):
        asked["tool_choice"] = {"type": "any"}
    return msgspec.json.encode({**asked, "messages": turns, "tools": tools, "max_tokens": 32000})


def _input_item(turn: dict) -> dict:
    kind = "input_text" if turn["role"] == "user" else "output_text"
    return {"type": "message", "role": turn["role"], "content": [{"type": kind, "text": turn["content"]}]}


def is_right(path: str, body: bytes, script: Script) -> bool:
    prose = "".join(script.prose())
    parts = _responses_parts(body) if path == RESPONSES else _messages_parts(body)
    return parts[:2] == [prose, prose] and [json.loads(each) for each in parts[2:]] == [script.arguments()]


def _events(body: bytes) -> list[dict]:
    return [msgspec.json.decode(data) for data in re.findall(rb"^data: (\{.*\})\n", body, re.MULTILINE)]


def _responses_parts(body: bytes) -> list[str]:
    if body.startswith(b"{"):
        output = msgspec.json.decode(body).get("output", ())
        return [item.get("arguments") or item["content"][0]["text"] for item in output]
    parts: dict[int, str] = {}
    for event in _events(body):
        if "delta" in event:
            parts[event["output_index"]] = parts.get(event["output_index"], "") + event["delta"]
    return list(parts.values())


def _messages_parts(body: bytes) -> list[str]:
    if body.startswith(b"{"):
        blocks = msgspec.json.decode(body).get("content", ())
        return [block.get("thinking") or block.get("text") or json.dumps(block["input"]) for block in blocks]
    parts: dict[int, str] = {}
    for event in _events(body):
        if event["type"] == "content_block_delta":
            delta = event["delta"]
            text = delta.get("thinking") or delta.get("text") or delta.get("partial_json") or ""
            parts[event["index"]] = parts.get(event["index"], "") + text
    return list(parts.values())
