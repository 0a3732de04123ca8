"""The tools that Anthropic defines and the client runs. Only Claude knows them untold, so here are their schemas."""

from sidecar.apis.messages.shapes import ToolDefinition
from sidecar.jsonio import Json

_FIRST_EDITOR_WITHOUT_UNDO = "text_editor_20250429"
_FIRST_COMPUTER_WITH_SCROLL = "computer_20250124"


def builtin_function(tool: ToolDefinition) -> Json | None:
    """None for a tool of any other type."""
    match (tool.type or "").rpartition("_")[0]:
        case "bash":
            return _bash(tool)
        case "text_editor":
            return _editor(tool)
        case "memory":
            return _memory(tool)
        case "computer":
            return _computer(tool)
    return None


def _bash(tool: ToolDefinition) -> Json:
    properties = {
        "command": _string("The command to run. Required unless restart is true."),
        "restart": {"type": "boolean", "description": "Start a new shell."},
    }
    return _function(tool.name or "bash", "Runs a command in a bash shell, which keeps its state.", properties, [])


def _editor(tool: ToolDefinition) -> Json:
    commands = ["view", "create", "str_replace", "insert"]
    properties = _file_arguments()
    if (tool.type or "") < _FIRST_EDITOR_WITHOUT_UNDO:
        commands.append("undo_edit")
    if (tool.type or "") <= _FIRST_EDITOR_WITHOUT_UNDO:
        del properties["insert_text"]
        properties["new_str"] = _string("For str_replace and insert: the new text.")
    properties = {"command": {"type": "string", "enum": commands}, **properties}
    name = tool.name or "str_replace_based_edit_tool"
    return _function(name, "Views, creates and edits text files.", properties, ["command", "path"])


def _memory(tool: ToolDefinition) -> Json:
    properties = {
        "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},
        **_file_arguments(),
        "old_path": _string("For rename: the present path."),
        "new_path": _string("For rename: the new path."),
    }
    description = "Reads and writes your notes, which are files under /memories and outlast this conversation."
    return _function(tool.name or "memory", description, properties, ["command"])


def _computer(tool: ToolDefinition) -> Json:
    actions = ["screenshot", "cursor_position", "mouse_move", "key", "type"]
    actions += ["left_click", "right_click", "middle_click", "double_click", "left_click_drag"]
    properties = {
        "coordinate": _integers("The x and y of the pixel to act on."),
        "text": _string("For type: the text. For key: a key or a combination, such as ctrl+s."),
    }
    if (tool.type or "") >= _FIRST_COMPUTER_WITH_SCROLL:
        actions += ["triple_click", "left_mouse_down", "left_mouse_up", "scroll", "hold_key", "wait"]
        properties |= {
            "start_coordinate": _integers("For left_click_drag: the x and y at which the drag begins."),
            "scroll_direction": {"type": "string", "enum": ["up", "down", "left", "right"]},
            "scroll_amount": {"type": "integer", "description": "For scroll: the clicks of the wheel."},
            "duration": {"type": "number", "description": "For hold_key and wait: the seconds."},
        }
    if tool.enable_zoom:
        actions.append("zoom")
        properties["region"] = _integers("For zoom: the x and y of the top left and of the bottom right corner.")
    description = "Uses a computer's mouse and keyboard, and takes screenshots."
    if tool.display_width_px and tool.display_height_px:
        description += f" The screen is {tool.display_width_px} by {tool.display_height_px} pixels."
    properties = {"action": {"type": "string", "enum": actions}, **properties}
    return _function(tool.name or "computer", description, properties, ["action"])


def _file_arguments() -> Json:
    return {
        "path": _string("The path of the file or folder."),
        "view_range": _integers("For view: the first and the last line, counted from 1. -1 is the end of the file."),
        "file_text": _string("For create: the whole text."),
        "old_str": _string("For str_replace: the exact text to replace, which must occur once."),
        "new_str": _string("For str_replace: the new text."),
        "insert_line": {"type": "integer", "description": "For insert: the line after which the text goes, or 0."},
        "insert_text": _string("For insert: the new text."),
    }


def _function(name: str, description: str, properties: Json, required: list[str]) -> Json:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "parameters": parameters}


def _string(description: str) -> Json:
    return {"type": "string", "description": description}


def _integers(description: str) -> Json:
    return {"type": "array", "items": {"type": "integer"}, "description": description}
