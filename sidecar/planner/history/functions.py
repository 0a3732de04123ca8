"""Rewrites OpenAI's older `functions` as tools. Both engines accept the old members, and show none to the model."""

from sidecar.body import Body
from sidecar.jsonio import as_object
from sidecar.planner.history.conversation import Conversation, has_calls, read

_NOTE = "functions_fitted"


def offer_as_tools(body: Body, conversation: Conversation) -> None:
    if body.get("tools") or not (functions := body.get("functions", list)):
        return
    choice = body.get("function_call")
    body.remove("functions", "function_call")
    body.set("tools", [{"type": "function", "function": function} for function in functions])
    body.set("parallel_tool_calls", False)  # that API has one call a turn
    if isinstance(choice, dict):
        body.set("tool_choice", {"type": "function", "function": choice})
    elif choice is not None:
        body.set("tool_choice", choice)
    conversation.uses_legacy_functions = True
    conversation.note("functions_offered")


def rewrite_function_calls(conversation: Conversation) -> None:
    """Such calls have no ids, so each gets one from its place. It has the nine characters that Mistral wants."""
    call_id = "call00000"
    for place, message in enumerate(conversation.messages):
        if conversation.roles[place] == "function":
            message["role"] = conversation.roles[place] = "tool"
            message["tool_call_id"] = call_id
            conversation.note(_NOTE)
        elif "function_call" in message and as_object(read(message, "function_call")) and not has_calls(message):
            call_id = f"call{place:05}"
            message["tool_calls"] = [{"id": call_id, "type": "function", "function": read(message, "function_call")}]
            del message["function_call"]
            conversation.note(_NOTE)
