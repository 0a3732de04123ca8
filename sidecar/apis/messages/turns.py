"""A conversation's system prompt and turns, as chat messages."""

from msgspec import Raw

from sidecar import jsonio
from sidecar.apis.messages.content import SKIPPED, blocks_in, chat_content, pieces_of, stand_in, text_in
from sidecar.apis.messages.shapes import ContentBlock, InputMessage
from sidecar.apis.messages.tools import Offer
from sidecar.apis.sealed import unseal
from sidecar.apis.strings import EMPTY, LINE, NULL, is_string, joined, literal, starts_with
from sidecar.apis.translating import AssistantTurn, Piece, texts_in, tool_call
from sidecar.jsonio import Json

# Claude Code's first system block. It differs between sessions, which would then share no cached prefix.
_BILLING = b"x-anthropic-billing-header:"
_FAILED = literal("Error: ")


class Transcriber:
    """Each turn becomes the same messages whatever follows it, so that the engine's prefix cache holds."""

    def __init__(self, offer: Offer, reasoning_fields: tuple[str, ...], notes: set[str]) -> None:
        self.messages: list[Json] = []
        self.call_ids: set[str] = set()
        self.has_prefill = False
        """Whether the last message is the start of the reply, for the model to go on with."""
        self._offer = offer
        self._reasoning_fields = reasoning_fields
        self._notes = notes
        self._said: AssistantTurn | None = None

    def add_system(self, content: Raw, member: str) -> None:
        pieces: list[Piece] = []
        for position, block in enumerate(blocks_in(content, member)):
            where = f"{member}[{position}]"
            if block.type in ("tool_addition", "tool_removal"):
                self._offer.change(block, where)
            elif not (block.type == "text" and starts_with(block.text, _BILLING)):
                pieces += pieces_of(block, where, self._notes)
        # No template shows an image here.
        pieces = [piece if isinstance(piece, Raw) else stand_in("an image", self._notes) for piece in pieces]
        if (text := chat_content(pieces)) != EMPTY:
            self._end_assistants_turn()
            self.messages.append({"role": "system", "content": text})

    def add_turns(self, turns: list[InputMessage]) -> None:
        last_user = max((position for position, turn in enumerate(turns) if turn.role == "user"), default=-1)
        for position, turn in enumerate(turns):
            member = f"messages[{position}].content"
            if turn.role == "user":
                self._add_user(turn.content, member)
            elif turn.role == "assistant":
                self._add_assistant(turn.content, member)
            elif turn.clear_at != "next_user_message" or position > last_user:
                self.add_system(turn.content, member)
        self._end_conversation()

    def _end_conversation(self) -> None:
        said = self._said
        if said is None:
            return
        is_empty = not said.calls and not said.reasoning and chat_content(said.content) == EMPTY
        if not is_empty:
            self.has_prefill = bool(self.messages) and not said.calls
            self._end_assistants_turn()

    def _add_user(self, content: Raw, member: str) -> None:
        """Results come first, next to their calls."""
        self._end_assistants_turn()
        pieces: list[Piece] = []
        has_results = False
        for position, block in enumerate(blocks_in(content, member)):
            where = f"{member}[{position}]"
            if block.type == "tool_result":
                pieces += self._add_result(block, where)
                has_results = True
            else:
                pieces += self._pieces(block, where)
        text = chat_content(pieces)
        if text != EMPTY or not has_results:
            self.messages.append({"role": "user", "content": text})

    def _add_result(self, block: ContentBlock, member: str) -> list[Piece]:
        """Returns its images, which go in a user's message: few templates show one inside a result."""
        pieces = self._result_pieces(block, member)
        text = joined(texts_in(pieces), LINE)
        if block.is_error:
            text = joined([_FAILED, text])
        call_id = block.tool_use_id or block.id or ""
        self.call_ids.add(call_id)
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        return [piece for piece in pieces if not isinstance(piece, Raw)]

    def _result_pieces(self, result: ContentBlock, member: str) -> list[Piece]:
        if result.content == NULL:
            return []
        pieces: list[Piece] = []
        for position, block in enumerate(blocks_in(result.content, f"{member}.content")):
            pieces += self._pieces(block, f"{member}.content[{position}]")
        return pieces

    def _pieces(self, block: ContentBlock, member: str) -> list[Piece]:
        if block.type in ("redacted_thinking", "thinking"):  # unreadable, or outside the assistant's turn
            self._notes.add(SKIPPED)
            return []
        if block.type != "tool_reference":
            return pieces_of(block, member, self._notes)
        name = block.tool_name or block.name or ""
        self._offer.load(name)
        return [literal(f"The tool {name} is now available.")]

    def _add_assistant(self, content: Raw, member: str) -> None:
        said = self._said = self._said or AssistantTurn()
        for position, block in enumerate(blocks_in(content, member)):
            where = f"{member}[{position}]"
            if block.type == "tool_use" and block.name:
                said.calls.append(self._call(block, block.name))
            elif block.type == "thinking":
                said.reasoning += _thoughts_in(block, where)
            elif block.type == "tool_result":
                said.content += self._result_pieces(block, where)
            else:
                said.content += self._pieces(block, where)

    def _call(self, block: ContentBlock, name: str) -> Json:
        """An input that is no object is fitted with the chat."""
        arguments = "{}" if block.input == NULL else str(block.input, "utf-8")
        call_id = block.id or ""
        self.call_ids.add(call_id)
        self._offer.load(name)
        return tool_call(call_id, name, arguments)

    def _end_assistants_turn(self) -> None:
        if self._said is not None:
            self.messages.append(self._said.message(LINE, self._reasoning_fields))
            self._said = None


def _thoughts_in(block: ContentBlock, member: str) -> list[Raw]:
    """Thinking that was omitted from its reply comes back in the signature."""
    if text_in(block.thinking, member, "thinking") != EMPTY:
        return [block.thinking]
    if is_string(block.signature) and (text := unseal(jsonio.loads(block.signature))):
        return [literal(text)]
    return []
