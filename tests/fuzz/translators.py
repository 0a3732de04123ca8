"""The Responses and Messages translators on spoiled requests, and then the planner on their chats."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

from sidecar import jsonio
from sidecar.apis import messages, responses
from sidecar.apis.base import Api
from sidecar.apis.responses import EngineOnlyError
from sidecar.apis.responses.resource import new_resource
from sidecar.body import Body
from sidecar.engines import Engine, Refusal, assumed_engine
from sidecar.errors import RequestError
from sidecar.planner import CHAT, plan_request
from sidecar.profile import profile_for
from sidecar.rules import parse_rules
from tests.fuzz import requests
from tests.fuzz.campaign import Case
from tests.fuzz.mutation import JsonSpoiler, spoiled_text

_MODELS = ("moonshotai/Kimi-K2.6", "Qwen/Qwen3-8B", "openai/gpt-oss-20b", "acme/unknown")
_ENGINES = (assumed_engine("sglang"), assumed_engine("vllm"), assumed_engine("vllm", ("reasoning", "tools")))
_RULES = parse_rules({})
_JSON_WORDS = ("null", "NaN", "1e999", '"\\u0000"', "\\ud83d", "[" * 2000, '"type":"text",', '"content":"",', "{}")
_MARK = re.compile(r"§\d")
_ROLES = ("system", "developer", "user", "assistant", "tool", "latest_reminder")


class Setup(NamedTuple):
    engine: int
    respelled: bool
    """It is also translated with other spacing and escapes."""


class Translator(ABC):
    turns_member: str
    turns: list[dict]
    members: dict[str, list]
    errors: Api

    def __init__(self) -> None:
        self._spoiler = JsonSpoiler([self.turns, [{name: v} for name in self.members for v in self.members[name]]])
        self._names = list(self.members)

    def case(self, chance: Random) -> Case:
        names = chance.sample(self._names, chance.randrange(3))
        if "tool_choice" in names or chance.random() < 0.15:
            names.append("tools")
        request = {name: chance.choice(self.members[name]) for name in names}
        request[self.turns_member] = chance.choices(self.turns, k=chance.randint(1, 3))
        for _ in range(chance.choice((0, 1, 1, 1, 2, 3))):
            request = self._spoiler.spoiled(request, chance) if request else request
        text = json.dumps({"model": chance.choice(_MODELS), **request}, separators=(",", ":"))
        if chance.random() < 0.1:
            text = spoiled_text(text, _JSON_WORDS, chance)
        return Case(Setup(chance.randrange(len(_ENGINES)), chance.random() < 0.1), text)

    def check(self, case: Case) -> str:
        engine, data = _ENGINES[case.setup.engine], case.text.encode(errors="surrogateescape")
        try:
            chat = self.translate(data, engine)
        except EngineOnlyError:
            return "left to the engine"
        except RequestError as error:
            self._check_refusal(error)
            return "refused"
        is_text = data.decode(errors="ignore").encode() == data
        if is_text:  # else a string that nobody opens takes its bad byte to the engine, which refuses it
            self._check_translation(data, chat, engine, case.setup.respelled)
        try:
            plan = plan_request(CHAT, chat, _RULES, engine)
        except RequestError as error:
            self._check_refusal(error)
            return "refused by the planner"
        assert not is_text or isinstance(_loads(plan.body), dict)
        return "planned"

    @abstractmethod
    def translate(self, data: bytes, engine: Engine) -> bytes: ...

    @abstractmethod
    def texts_in(self, request: dict) -> Iterator[str]:
        """Those that the model has to be shown."""

    def _check_translation(self, data: bytes, chat: bytes, engine: Engine, respelled: bool) -> None:
        request, translated = _loads(data), _loads(chat)
        _check_chat(translated)
        kept = _MARK.findall(json.dumps(translated["messages"], ensure_ascii=False))
        for text in self.texts_in(request):
            assert all(mark in kept for mark in _MARK.findall(text)), f"{text!r} is not in {chat}"
        if respelled:
            other = self.translate(json.dumps(request, indent="\r\t").encode(), engine)
            assert _meaning(_loads(other)) == _meaning(translated), f"{other} is not {chat}"

    def _check_refusal(self, error: RequestError) -> None:
        status, body = self.errors.error_reply(Refusal(error.status, str(error)))
        assert 400 <= status < 500 and _loads(body)["error"]["message"], body


class Responses(Translator):
    turns_member, turns, members = "input", requests.RESPONSES_TURNS, requests.RESPONSES_MEMBERS
    errors = responses.ERRORS

    def translate(self, data: bytes, engine: Engine) -> bytes:
        try:
            request = responses.ResponsesRequest(Body(data))
            if request.previous_id or request.references():
                raise EngineOnlyError  # with an id that the sidecar does not hold
            chat = request.to_chat(profile_for(request.body.get("model", str), _RULES, engine)).chat
            echo = jsonio.dumps(new_resource(request.body, stored=False))
        except RecursionError:
            raise RequestError("the request is nested too deeply") from None  # as the server does
        assert json.loads(echo.decode(errors="replace"))["object"] == "response"  # a bad byte is echoed as it came
        return chat

    def texts_in(self, request: dict) -> Iterator[str]:
        yield from _texts(request.get("instructions"))
        items = request.get("input")
        for item in items if isinstance(items, list) else [{"content": items}]:
            if item.get("type") in (None, "message", "reasoning"):
                yield from _texts(item.get("content"))
            elif item["type"] in ("function_call_output", "custom_tool_call_output"):
                yield from _texts(item.get("output"))


class Messages(Translator):
    turns_member, turns, members = "messages", requests.MESSAGES_TURNS, requests.MESSAGES_MEMBERS
    errors = messages.MessagesApi()

    def translate(self, data: bytes, engine: Engine) -> bytes:
        body = messages.read_request(data)
        return messages.to_chat(body, profile_for(body.get("model", str), _RULES, engine)).chat

    def texts_in(self, request: dict) -> Iterator[str]:
        yield from _texts(request.get("system"))
        for turn in request["messages"]:
            if not turn.get("clear_at"):
                yield from _texts(turn["content"])


def _texts(content: Any, is_in_result: bool = False) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    for part in content if isinstance(content, list) else ():
        if isinstance(part, str):
            yield part
        elif part.get("type") in ("text", "input_text", "output_text", "reasoning_text"):
            yield part.get("text") or ""
        elif part.get("type") == "tool_result" and not is_in_result:  # one inside another is skipped, with a note
            yield from _texts(part.get("content"), is_in_result=True)


def _loads(data: bytes) -> Any:
    """Strict about UTF-8, as the engines are."""
    return json.loads(data.decode("utf-8-sig"))


def _check_chat(chat: dict) -> None:
    assert chat["messages"], chat
    for message in chat["messages"]:
        assert message["role"] in _ROLES and isinstance(message["content"], str | list), message
        assert message["role"] != "tool" or isinstance(message.get("tool_call_id", ""), str), message
    names = [tool["function"]["name"] for tool in chat.get("tools", ())]
    assert all(isinstance(name, str) and name for name in names) and len(set(names)) == len(names), names


def _meaning(chat: dict) -> str:
    """A call's arguments keep the client's spacing and escapes."""
    for message in chat["messages"]:
        for call in jsonio.as_objects(message.get("tool_calls")):
            function = jsonio.as_object(call.get("function"))
            if isinstance(arguments := function.get("arguments"), str):
                function["arguments"] = jsonio.object_in(arguments) or re.sub(r"\s", "", arguments)
    return json.dumps(chat)
