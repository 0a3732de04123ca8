"""The inputs of `benchmarks.scaling`. A case builds its input for a size, and returns the work to be measured."""

import gzip
import http.client
import json
import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass

from benchmarks.load.script import MODEL, Script
from benchmarks.load.servers import Server, Servers
from sidecar.engines import assumed_engine
from sidecar.exchange import Exchange
from sidecar.planner import CHAT, plan_request
from sidecar.rules import parse_rules

MINIMAX = "MiniMaxAI/MiniMax-M3"
CODER = "Qwen/Qwen3-Coder-30B-A3B-Instruct"
SGLANG = assumed_engine("sglang")
VLLM_WITH_PARSERS = assumed_engine("vllm", ("reasoning", "tools"))
NO_RULES = parse_rules({})
SECTION = ("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>")


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    prepare: Callable
    most_mb: float
    """A ceiling at ten times the size, for memory that must stop growing or stay near the input's size."""


CASES: list[Case] = []


def case(name: str, size: int, most_mb: float = math.inf) -> Callable:
    return lambda prepare: CASES.append(Case(name, size, prepare, most_mb))


def chat(model: str = MODEL, **fields: object) -> bytes:
    return json.dumps({"model": model, "messages": [{"role": "user", "content": "Hi"}], **fields}).encode()


def tool(name: str = "f", strict: bool = False, **schema: object) -> dict:
    return {
        "type": "function",
        "function": {"name": name, "strict": strict, "parameters": {"type": "object", **schema}},
    }


def strings(count: int) -> dict:
    return {f"field_{number}": {"type": "string"} for number in range(count)}


def planning(*bodies: bytes, rules=NO_RULES, engine=SGLANG) -> Callable:
    def work() -> None:
        for body in bodies:
            plan_request(CHAT, body, rules, engine)

    return work


def requiring(model: str = MODEL, **schema: object) -> Callable:
    """Plans a required call of a tool that is strict, and of one that is not."""
    return planning(
        *(chat(model, tools=[tool(strict=each, **schema)], tool_choice="required") for each in (False, True))
    )


def chunk(delta: dict, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    event = {"id": "a", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return b"data: %b\n\n" % json.dumps(event, separators=(",", ":")).encode()


def rewriting(body: bytes, reads: list[bytes], streamed: bool, engine=SGLANG, expected: bytes = b"") -> Callable:
    def work() -> None:
        exchange = Exchange(plan_request(CHAT, body, NO_RULES, engine), recovers=False)
        exchange.next_attempt()
        exchange.engine_head(200, streamed)
        sent = [*map(exchange.feed, reads), exchange.end_attempt(), exchange.close()]
        if not any(expected in piece for piece in sent):
            raise AssertionError(f"the reply lacks {expected!r}")

    return work


def streaming(pieces: list, engine=SGLANG, expected: bytes = b"[DONE]", **fields: object) -> Callable:
    """Each piece is a token of `content`, or a whole delta."""
    deltas = [{"content": piece} if isinstance(piece, str) else piece for piece in pieces]
    reads = [*map(chunk, deltas), chunk({}, "stop"), b"data: [DONE]\n\n"]
    return rewriting(chat(stream=True, **fields), reads, True, engine, expected)


def kimi_call(name: str, index: int, arguments: str = "{}") -> str:
    return f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"


def tokens(text: str) -> list[str]:
    return [text[start : start + 4] for start in range(0, len(text), 4)]


CALLED = b'"finish_reason":"tool_calls"'


@case(r"A `pattern` of `^[a-z` and N times `\.`", 40)
def _(n):
    return requiring(properties={"a": {"type": "string", "pattern": "^[a-z" + r"\." * n}})


@case("A `pattern` of N groups that never close", 2000)
def _(n):
    return requiring(properties={"a": {"type": "string", "pattern": "(?:[a" * n}})


@case("N models that extend one base of N fields by `allOf`", 50)
def _(n):
    models = {f"m{i}": {"allOf": [{"$ref": "#/$defs/base"}, {"properties": {f"own{i}": {}}}]} for i in range(n)}
    definitions = {"base": {"type": "object", "properties": strings(n)}, **models}
    return requiring(properties={name: {"$ref": f"#/$defs/{name}"} for name in models}, **{"$defs": definitions})


@case("N levels of `$defs`, each naming the next twice", 5)
def _(n):
    levels = {f"d{i}": {"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(n)}
    return requiring(
        CODER, properties={"a": {"$ref": "#/$defs/d0"}}, **{"$defs": {**levels, f"d{n}": {"type": "null"}}}
    )


@case("A tool with N required properties", 200)
def _(n):
    return requiring(CODER, properties=strings(n), required=list(strings(n)))


@case("MiniMax M3: N `$defs` and N properties", 30)
def _(n):
    definitions = {f"d{i}": {"type": "object", "properties": strings(3)} for i in range(n)}
    properties = {name: {"$ref": f"#/$defs/{name}"} for name in definitions}
    return requiring(MINIMAX, properties=properties, **{"$defs": definitions})


@case("MiniMax M3: a list of N values from an enum of N", 500)
def _(n):
    values = [f"value{i}" for i in range(n)]
    items = "".join(f"~<item>{value}~</item>" for value in values)
    text = f'</mm:think>~<tool_call>\n~<invoke name="f">~<a>{items}~</a>~</invoke>\n~</tool_call>'
    tools = [tool(properties={"a": {"type": "array", "items": {"enum": values}}})]
    return streaming([text.replace("~", "]<]minimax[>[")], expected=CALLED, model=MINIMAX, tools=tools)


@case("N requests, each with new tools of 100 KB", 60, most_mb=150)
def _(n):
    values = [f"{i:0100}" for i in range(1000)]
    tools = ([tool(f"f{i}", properties={"a": {"enum": values}})] for i in range(n))
    return planning(*(chat(tools=each, tool_choice="required") for each in tools))


@case("N requests, each for a new model name", 1000, most_mb=50)
def _(n):
    return planning(*(chat(f"{i:0900}-kimi-k2") for i in range(n)))


@case("A model name of N characters", 500_000)
def _(n):
    return planning(chat("kimi/" * (n // 5)))


@case("SmolLM3, `force thinking on`: N times `/no_`, then N times `think`", 2000)
def _(n):
    messages = [{"role": "system", "content": "/no_" * n + "think" * n}, {"role": "user", "content": "Hi"}]
    return planning(chat("HuggingFaceTB/SmolLM3-3B", messages=messages), rules=parse_rules({"a": "force thinking on"}))


@case("A history of N calls and their results, all with one id", 1000)
def _(n):
    call = {"id": "same", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "same", "content": "1"}]
    return planning(chat(messages=turn * n, tools=[tool()]))


@case("N tools, all named in `allowed_tools`", 200)
def _(n):
    tools = [tool(f"f{i}") for i in range(n)]
    return planning(chat(tools=tools, tool_choice={"type": "allowed_tools", "mode": "required", "tools": tools}))


@case("A `reasoning_effort` of N digits", 400)
def _(n):
    return planning(chat(reasoning_effort=10**n))


@case("2 N tools named like `srv.t1`, and N calls", 100)
def _(n):
    calls = [kimi_call(f"srv.t{2 * i}", i) for i in range(n)]
    tools = [tool(f"srv.t{i}") for i in range(2 * n)]
    return streaming(["</think>", SECTION[0], *calls, SECTION[1]], expected=CALLED, tools=tools)


@case("vLLM's tool parser: 125 N tokens under N stop strings", 16)
def _(n):
    stops = [f"stop word {i}" for i in range(n)]
    return streaming([" some", " stop", " text", "."] * (125 * n // 4), VLLM_WITH_PARSERS, tools=[tool()], stop=stops)


@case("vLLM's tool parser: one call in N pieces", 5000)
def _(n):
    parts = [{"name": "f", "arguments": '{"a": "'}, *[{"arguments": "word "}] * n, {"arguments": '"}'}]
    deltas = [{"tool_calls": [{"index": 0, "id": "c", "function": part}]} for part in parts]
    return streaming(deltas, VLLM_WITH_PARSERS, CALLED, tools=[tool()])


@case("One call of N tokens", 5000)
def _(n):
    call = kimi_call("f", 0, json.dumps({"a": 'a "b\n' * (n // 2)}))
    return streaming(["</think>", SECTION[0], *tokens(call), SECTION[1]], expected=CALLED, tools=[tool()])


@case("N tokens of whitespace, then N of a marker's start", 5000)
def _(n):
    return streaming(["Hm", *[" \n"] * n, "</think>", *["<|tool_call"] * n], tools=[tool()])


@case("Qwen3-Coder: N parameters that never close", 1000)
def _(n):
    return streaming(["<tool_call>\n<function=f>\n", *["<parameter=a>\n"] * n], model=CODER, tools=[tool()])


@case("One event that arrives in N reads", 5000)
def _(n):
    event = chunk({"content": "word " * 20 * n}, "stop")
    return rewriting(chat(stream=True), [event[start : start + 100] for start in range(0, len(event), 100)], True)


@case("A whole reply: `n: 10`, N tokens, `top_logprobs: 20`", 410, most_mb=250)
def _(n):
    entry = {"token": " word", "logprob": -0.123456, "bytes": [32, 119, 111, 114, 100]}
    logprobs = ",".join([json.dumps({**entry, "top_logprobs": [entry] * 20})] * n)
    message = json.dumps({"role": "assistant", "content": "Hm.</think>" + " word" * n})
    row = f'"message":{message},"logprobs":{{"content":[{logprobs}]}},"finish_reason":"stop"'
    reply = '{"id":"a","model":"m","choices":[' + ",".join(f'{{"index":{i},{row}}}' for i in range(10)) + "]}"
    return rewriting(chat(n=10, logprobs=True, top_logprobs=20), [reply.encode()], False, expected=b'"Hm."')


class Running:
    """Work for a running sidecar, whose own time and memory are the ones measured: these bodies, all at once."""

    def __init__(self, bodies: list[bytes], encoding: str = "identity", rules: str = "# none") -> None:
        self._rules = rules
        self._bodies = bodies
        self._headers = {"content-type": "application/json", "content-encoding": encoding}

    def __enter__(self) -> tuple[Server, Callable]:
        with ExitStack() as stack:
            servers = stack.enter_context(Servers())
            (servers.folder / "site.rules").write_text(self._rules)
            self._sidecar = servers.sidecar(servers.engine(), "--rules", servers.folder / "site.rules")
            self._servers = stack.pop_all()
        return self._sidecar, self._send_all

    def __exit__(self, *error: object) -> None:
        self._servers.close()

    def _send_all(self) -> str:
        with ThreadPoolExecutor(len(self._bodies)) as pool:
            statuses = Counter(pool.map(self._send, self._bodies))
        if self._sidecar.counts("sidecar_requests_total", "outcome").get("sidecar_error"):
            raise AssertionError("a request ended in sidecar_error")
        results = [f"{count} x {status}" for status, count in sorted(statuses.items())]
        if retried := self._sidecar.counts("sidecar_notes_total", "note").get("retried"):
            results.append(f"{retried} second tries")
        return ", ".join(results)

    def _send(self, body: bytes) -> int:
        with closing(http.client.HTTPConnection("127.0.0.1", self._sidecar.port, timeout=60)) as connection:
            connection.request("POST", CHAT, body, self._headers)
            response = connection.getresponse()
            response.read()
            return response.status


@case("Served: six gzip uploads at once, each N MB inflated", 12, most_mb=900)
def _(n):
    body = Script(4).request(({"role": "user", "content": "x" * n * 2**20},))
    return Running([gzip.compress(body, 1)] * 6, "gzip")


@case("Served: a gzip upload of N empty members", 50_000)
def _(n):
    return Running([gzip.compress(b"") * n], "gzip")


@case("Served: JSON nested about N deep, in a second try", 97)
def _(n):
    body = Script(4).request(stream=True, tools=[tool()], tool_choice="required", metadata="HERE")
    depths = range(n - 60, n + 20)  # at ten times the size, on both sides of the recursion limit
    bodies = [body.replace(b'"HERE"', b"[" * depth + b"]" * depth) for depth in depths]
    return Running(bodies, rules="tool_parser hermes")  # under which the mock's call is no call
