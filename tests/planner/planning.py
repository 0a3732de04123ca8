"""Plans a request the way the server does, with no server."""

import dataclasses
import json

from sidecar.engines import assumed_engine
from sidecar.planner import CHAT, plan_request
from sidecar.rules import parse_rules

KIMI = "moonshotai/Kimi-K2.6"
QWEN = "Qwen/Qwen3-8B"
SMOL = "HuggingFaceTB/SmolLM3-3B"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OPENS = "<|tool_calls_section_begin|>"
CLOSES = "<|tool_calls_section_end|>"


def tool(name="get_weather", parameters=CITY, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def kimi_call(name="get_weather", arguments='{"city": "Oslo"}', index=0):
    return f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"


TOOLS = [tool()]
CALL = OPENS + kimi_call() + CLOSES


def engine(kind="sglang", has="", **facts):
    return dataclasses.replace(assumed_engine(kind, has.split()), **facts)


BARE, PARSING = engine(), engine(has="reasoning tools")
VLLM_BARE, VLLM_PARSING = engine("vllm"), engine("vllm", "reasoning tools")


def plan(rules="", on=BARE, route=CHAT, flag=None, **fields):
    request = {"model": KIMI, "messages": [{"role": "user", "content": "Hi"}], **fields}
    return plan_request(route, json.dumps(request).encode(), parse_rules({"a.rules": rules} if rules else {}), on, flag)


def sent(*arguments, **fields):
    """The body that the engine gets."""
    return json.loads(plan(*arguments, **fields).body)


def decided(name, *arguments, **fields):
    return plan(*arguments, **fields).decisions[name].value
