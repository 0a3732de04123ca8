"""The tools that OpenAI defines and the client runs. Only its models know them untold, so here are their schemas."""

from typing import NamedTuple

from sidecar.jsonio import Json


class Builtin(NamedTuple):
    """The tool of type NAME is called with a `NAME_call` item, and answers with a `NAME_call_output`."""

    description: str
    properties: Json
    required: list[str]
    member: str
    """Where the call's item has the arguments."""
    defaults: Json
    """What that member needs, and the model is not asked for."""

    def function(self) -> Json:
        parameters = {"type": "object", "properties": self.properties, "required": self.required}
        return {"description": self.description, "parameters": parameters}


_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_STRINGS = {"type": "array", "items": _STRING}
_DIFF = (
    "For create_file: the lines of the file, each after a +. For update_file: hunks that each begin with a line @@, "
    "whose other lines begin with a space (unchanged), a - (removed) or a + (added)."
)

BUILTINS = {
    "shell": Builtin(
        "Runs shell commands in order, and returns their output.",
        {"commands": _STRINGS, "timeout_ms": _INTEGER, "max_output_length": _INTEGER},
        required=["commands"],
        member="action",
        defaults={"timeout_ms": None, "max_output_length": None},
    ),
    "local_shell": Builtin(
        "Runs a program, and returns its output.",
        {
            "command": {**_STRINGS, "description": 'The program and its arguments, such as ["bash", "-c", "ls"].'},
            "working_directory": _STRING,
            "timeout_ms": _INTEGER,
        },
        required=["command"],
        member="action",
        defaults={"type": "exec", "env": {}},
    ),
    "apply_patch": Builtin(
        "Creates, changes or deletes one file.",
        {
            "type": {**_STRING, "enum": ["create_file", "update_file", "delete_file"]},
            "path": _STRING,
            "diff": {**_STRING, "description": _DIFF},
        },
        required=["type", "path"],
        member="operation",
        defaults={},
    ),
}
