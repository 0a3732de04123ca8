"""Stands in for SGLang 1.0.1 with no parsers: it renders with a template, and says what a request's `say` holds."""

import contextlib
import json
import re

from aiohttp import web

# There is no tokenizer, so text of these shapes counts as special tokens.
_SPECIAL = r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>|\[/?[A-Z_]{4,}\]|</?s>"
_MESSAGE_FIELDS = ("role", "content", "tool_call_id", "name", "reasoning_content", "tool_calls")
_PIECE = 3  # characters in a streamed chunk


class TemplateEngine:
    """`bodies` holds what each route was sent. `info` is added to /server_info, as in `tool_call_parser="hermes"`."""

    def __init__(self, model, name, **info):
        self.model, self.url, self.bodies = model, None, {}
        self.cards = [{"id": name, "object": "model", "owned_by": "sglang", "root": name}]
        self._info = {"version": "1.0.1", "model_path": name, "reasoning_parser": None, "tool_call_parser": None} | info
        self._tokens, self._pieces = {}, []

    @contextlib.asynccontextmanager
    async def serving(self):
        runner = web.ServerRunner(web.Server(self.answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()

    async def answer(self, request):
        route = request.path.removeprefix("/v1")
        text = await request.text() or "{}"
        self.bodies.setdefault(route, []).append(json.loads(text))
        body = json.loads(text)
        try:
            if route == "/tokenize":
                return web.json_response({"tokens": self._tokenized(self.prompt_of(body))})
            if route == "/detokenize":
                return web.json_response({"text": self._detokenized(body)})
            if route == "/chat/completions":
                self.prompt_of(body)
                return _completion(body, self.cards[0]["id"])
        except Exception as error:  # a template may raise anything
            return web.json_response({"object": "error", "message": str(error), "code": 400}, status=400)
        known = {"/models": {"data": self.cards}, "/model_info": self._info, "/server_info": self._info}
        if route in (*known, "/health", "/ready"):
            return web.json_response(known.get(route, {}))
        return web.json_response({"detail": "Not Found"}, status=404)

    def prompt_of(self, body):
        """A last turn of the assistant's becomes the user's, unless it has reasoning or the prompt is asked for."""
        messages, with_prompt = [_as_read(message) for message in body["messages"]], body.get("add_generation_prompt")
        if with_prompt is None and messages[-1]["role"] == "assistant" and "reasoning_content" not in messages[-1]:
            messages[-1] = {"role": "user", "content": messages[-1]["content"]}
        arguments = {"reasoning_effort": body["reasoning_effort"]} if body.get("reasoning_effort") else {}
        arguments |= body.get("chat_template_kwargs") or {}
        tools = None if body.get("tool_choice") == "none" else body.get("tools")
        return self.model.render(messages, tools, with_prompt is not False, arguments)

    def _tokenized(self, text):
        pattern = "|".join([*map(re.escape, self.model.stops), _SPECIAL, r"[\w ]+", "."])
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


def _completion(body, name):
    text, head = body.get("say", "Hello."), {"id": "abc", "created": 1, "model": name}
    offers_tools = body.get("tools") and body.get("tool_choice") != "none"
    if body.get("skip_special_tokens", True) and not offers_tools:
        text = re.sub(_SPECIAL, "", text)
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice]})
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": text[start : start + _PIECE]} for start in range(0, len(text), _PIECE)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    events = [json.dumps({**head, "object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
    stream = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return web.Response(text=stream, content_type="text/event-stream")
