"""The scripted engine with a chat template: it renders as SGLang 1.0.1 does, and says what a request's `say` holds."""

import json
import re

from tests.support.engine import Json, Say, ScriptedEngine

# There is no tokenizer, so text of these shapes counts as special tokens.
_SPECIAL = r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>|\[/?[A-Z_]{4,}\]|</?s>"
_MESSAGE_FIELDS = ("role", "content", "tool_call_id", "name", "reasoning_content", "tool_calls")
_PIECE = 3  # characters in a streamed chunk


class TemplateEngine(ScriptedEngine):
    def __init__(self, template, name, **info):
        super().__init__(name, **info)
        self.template = template
        self._tokens, self._pieces = {}, []
        self.routes["/ready"] = Json({})
        for prefix in ("", "/v1"):
            self.routes[f"{prefix}/tokenize"] = _script(self._tokenize)
            self.routes[f"{prefix}/detokenize"] = _script(self._detokenize)
        self.script(_script(self._chat))

    def _tokenize(self, body):
        return Json({"tokens": self._tokenized(self.prompt_of(body))})

    def _detokenize(self, body):
        return Json({"text": self._detokenized(body)})

    def _chat(self, body):
        self.prompt_of(body)
        text = body.get("say", "Hello.")
        offers_tools = body.get("tools") and body.get("tool_choice") != "none"
        if body.get("skip_special_tokens", True) and not offers_tools:
            text = re.sub(_SPECIAL, "", text)
        reply = Say(*(text[start : start + _PIECE] for start in range(0, len(text), _PIECE)))
        reply.usage = None  # these pieces are not tokens
        return reply

    def prompt_of(self, body):
        """A last turn of the assistant's becomes the user's, unless it has reasoning or the prompt is asked for."""
        messages, with_prompt = [_as_read(message) for message in body["messages"]], body.get("add_generation_prompt")
        if with_prompt is None and messages[-1]["role"] == "assistant" and "reasoning_content" not in messages[-1]:
            messages[-1] = {"role": "user", "content": messages[-1]["content"]}
        arguments = {"reasoning_effort": body["reasoning_effort"]} if body.get("reasoning_effort") else {}
        arguments |= body.get("chat_template_kwargs") or {}
        tools = None if body.get("tool_choice") == "none" else body.get("tools")
        return self.template.render(messages, tools, with_prompt is not False, arguments)

    def _tokenized(self, text):
        pattern = "|".join([*map(re.escape, self.template.stops), _SPECIAL, r"[\w ]+", "."])
        pieces = re.findall(pattern, text, re.DOTALL)
        for piece in pieces:
            if piece not in self._tokens:
                self._tokens[piece] = len(self._pieces)
                self._pieces.append(piece)
        return [self._tokens[piece] for piece in pieces]

    def _detokenized(self, body):
        text = "".join(self._pieces[token] for token in body["tokens"])
        return text if body.get("skip_special_tokens") is False else re.sub(_SPECIAL, "", text)


def _as_read(given):
    """Unknown fields are lost, parts are joined, and arguments become objects."""
    message = {"reasoning_content": given.get("reasoning"), **given, "content": given.get("content") or ""}
    if isinstance(parts := message["content"], list):
        message["content"] = "".join(part.get("text", "") for part in parts)
        thought = "".join(part.get("thinking", "") for part in parts)
        message["reasoning_content"] = message["reasoning_content"] or thought or None
    for call in message.get("tool_calls") or []:
        if isinstance(call["function"]["arguments"], str):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return {key: message[key] for key in _MESSAGE_FIELDS if message.get(key) is not None}


def _script(reply_to):
    async def answer(request, wire):
        try:
            reply = reply_to(request.json)
        except Exception as error:  # a template may raise anything
            reply = Json({"object": "error", "message": str(error), "code": 400}, 400)
        await reply(request, wire)

    return answer
