"""What `generations` shows of one recorded choice."""

import sys
from dataclasses import replace

from sidecar.exchange.details.recording import Generated
from sidecar.formats import Call, Content, Reasoning, Start, text_of
from sidecar.jsonio import Json
from sidecar.planner import ParseOptions
from sidecar.planner.plan import ClientsPrompts
from sidecar.reply.choice import Choice
from sidecar.reply.events import Delta, Envelope, Finish

_BROKEN_OFF = Finish("abort")


def chat_entry(generated: Generated, parsed: Choice | None, *, hides_text: bool) -> Json:
    """`parsed` is what the reply made of it. A stop string that the sidecar found ends it, as the engine's would."""
    text, finish = generated.text, generated.finish
    if parsed and parsed.finish and parsed.finish.stop_string in parsed.parse_options.answer_stops:
        text, finish = text and _up_to_stop(text, parsed), Finish("stop")
    return _entry(generated, None if hides_text else text, finish)


def prompt_entry(generated: Generated, prompts: ClientsPrompts, samples: int, notes: set[str]) -> Json:
    """For a prompt that the client wrote, of which each has `samples`. What its parsing mends is added to `notes`."""
    prompt = min(generated.choice // samples, len(prompts.starts) - 1)
    text, message = generated.text, None
    if text is not None and prompts.echoed is not None:
        is_found = bool(prompts.echoed) and text.startswith(prompts.echoed[prompt])
        text = text.removeprefix(prompts.echoed[prompt]) if is_found else None
    if text is not None and prompts.parse_options is not None:
        finish = generated.finish or _BROKEN_OFF
        start = prompts.starts[prompt] or _start_shown_by(text, finish, prompts.parse_options)
        message = _message(text, finish, replace(prompts.parse_options, start=start), notes)
    return {**_entry(generated, text, generated.finish), "message": message}


def _entry(generated: Generated, text: str | None, finish: Finish | None) -> Json:
    return {"choice": generated.choice, "text": text, "finish_reason": finish.reason if finish else None}


def _up_to_stop(text: str, parsed: Choice) -> str | None:
    """None if markup stands inside the answer, whose end then cannot be placed in the text."""
    assert parsed.finish is not None and parsed.finish.stop_string is not None
    reasoning, answer = parsed.transcript.reasoning.text(), parsed.transcript.answer.text()
    stop = "" if parsed.parse_options.keeps_stop else parsed.finish.stop_string
    before, found, rest = text.partition(reasoning) if reasoning else ("", "", text)
    position = rest.find(answer + stop)
    return None if position < 0 else before + found + rest[: position + len(answer)]


def _start_shown_by(text: str, finish: Finish, parse_options: ParseOptions) -> Start:
    """The prompt may have opened the reasoning. A model that ends by itself has closed it, if so."""
    reasoning = parse_options.syntax.reasoning
    assert reasoning is not None
    has_ended = finish.reason == "stop" and finish.stop_string is None
    return Start.BEFORE if has_ended and reasoning.closer.strip() not in text else Start.INSIDE


def _message(text: str, finish: Finish, parse_options: ParseOptions, notes: set[str]) -> Json:
    choice = Choice(parse_options, sys.maxsize, passes_calls=False)
    events = choice.take(Delta(0, Envelope({}), content=text, finish=finish))
    notes |= choice.notes()
    calls = [
        {"id": event.id, "type": "function", "function": {"name": event.name, "arguments": event.arguments}}
        for event in events
        if isinstance(event, Call)
    ]
    return {
        "role": "assistant",
        "reasoning_content": text_of(events, Reasoning) or None,
        "content": text_of(events, Content) or None,
        "tool_calls": calls or None,
    }
