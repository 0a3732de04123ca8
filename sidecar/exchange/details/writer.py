"""Adds the member to a reply in any API. Every other byte stays as it was."""

import re
from collections.abc import Collection

import msgspec
from msgspec import Raw

from sidecar import jsonio
from sidecar.exchange.details.entries import chat_entry, prompt_entry
from sidecar.exchange.details.recording import Generated, Recorder
from sidecar.exchange.parsed import ParsedReply
from sidecar.exchange.reply import ClientReply
from sidecar.jsonio import Json
from sidecar.planner import Plan
from sidecar.planner.routes.raw_prompt import samples_per_prompt
from sidecar.reply.choice import Choice
from sidecar.reply.sse import data_event, split_events, take_data
from sidecar.rules.settings import DETAILS

# Quotes inside a JSON string are escaped, so the model's own text cannot match these.
_ENDING = re.compile(
    rb'"finish_reason": ?["{]|"error": ?["{]|^data: ?\[DONE\]'
    rb'|"type": ?"(?:message_stop|response\.(?:completed|incomplete|failed))"',
    re.MULTILINE,
)
_EVENT = re.compile(rb".*?(?:\n\r?\n|\r\r)|.+", re.DOTALL)
_read_array = msgspec.json.Decoder(list[Raw]).decode


class DetailsWriter:
    """A stream passes at once until something in it has finished. From then on its latest JSON event is held."""

    def __init__(self, plan: Plan, recorder: Recorder, *, hides_reasoning: bool) -> None:
        """`hides_reasoning`: the client's API does, for a cause that the plan does not show."""
        assert plan.details is not None
        self._plan = plan
        self._prompts = plan.details.prompts
        self._hides_text = plan.details.hides_text or hides_reasoning
        self._recorder = recorder
        self._is_ending = False
        self._held = b""
        self._done = b""
        """`[DONE]`, and whatever has followed it."""

    def pass_on(self, data: bytes) -> bytes:
        """What the client can be sent now of a stream's events."""
        self._is_ending = self._is_ending or _ENDING.search(data) is not None
        if not self._is_ending:
            return data
        ready = []
        for event in _EVENT.findall(data):
            payload = take_data(split_events(event.lstrip())[0])[1] or b""
            if self._done or payload.strip() == b"[DONE]":
                self._done += event
            elif jsonio.object_in(payload) is not None:
                ready.append(self._held)
                self._held = event
            elif payload:  # cut short, so nothing may follow it
                self._done = event
            else:
                ready.append(event)
        return b"".join(ready)

    def release(self) -> bytes:
        """What is held, as it is."""
        held, self._held, self._done = self._held + self._done, b"", b""
        return held

    def end_stream(self, last_bytes: bytes, reply: ClientReply | None, notes: Collection[str]) -> bytes:
        ready = self.pass_on(last_bytes)
        if self._recorder.has_begun:
            last_event = self._held or data_event(b'{"choices":[]}')  # the engine finished no choice
            self._held = _with_details(last_event, self._details(self._recorder.generated, reply, notes))
        return ready + self.release()

    def end_whole(self, body: bytes, reply: ClientReply | None, notes: Collection[str]) -> bytes:
        """An error has the details too, if something was generated. A batch of /generate has them in each result."""
        generated = self._recorder.generated
        if not generated:
            return body
        if not body.lstrip().startswith(b"["):
            return _with_details(body, self._details(generated, reply, notes))
        try:
            results = [bytes(result) for result in _read_array(body)]
        except ValueError:
            results = [jsonio.dumps(result) for result in jsonio.loads(body)]  # it holds NaN
        samples = samples_per_prompt(self._plan)
        for each in generated:
            results[each.choice] = _with_details(results[each.choice], self._details([each], reply, notes, samples))
        return b"[%b]" % b",".join(results)

    def _details(
        self, generated: list[Generated], reply: ClientReply | None, notes: Collection[str], samples: int | None = None
    ) -> Json:
        all_notes = set(notes)
        if self._prompts is None:
            entries = [chat_entry(each, _as_parsed(each, reply), hides_text=self._hides_text) for each in generated]
        else:
            samples = samples or samples_per_prompt(self._plan)
            entries = [prompt_entry(each, self._prompts, samples, all_notes) for each in generated]
        return {"notes": sorted(all_notes), "generations": entries}


def _as_parsed(generated: Generated, reply: ClientReply | None) -> Choice | None:
    client_choice = reply.assembler.choices.get(generated.choice) if isinstance(reply, ParsedReply) else None
    if client_choice is None:
        return None
    return client_choice.second if generated.is_second else client_choice.first


def _with_details(data: bytes, details: Json) -> bytes:
    """`data` is a JSON object, or an event that has one."""
    before, brace, after = data.rpartition(b"}")
    comma = b"" if before.rstrip().endswith(b"{") else b","
    return b'%b%b"%b":%b%b%b' % (before, comma, DETAILS.encode(), jsonio.dumps(details), brace, after)
