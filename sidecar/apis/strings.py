"""Values that stay JSON text, since most of a request is text that only has to be moved.

Also the lines that tell the model what it was not given. An agent sends its whole history and all its tools with every
turn, so refusing one of them would end its run for good.
"""

from collections.abc import Collection, Sequence

from msgspec import Raw

from sidecar import jsonio
from sidecar.jsonio import Json

NULL = Raw(b"null")
"""Also stands for a member that is absent."""
EMPTY = Raw(b'""')
LINE, PARAGRAPH = rb"\n", rb"\n\n"

_QUOTE, _BRACE, _BRACKET = b'"{['

_LONGEST_NAME = 64
_MOST_NAMES = 20


def is_string(value: Raw) -> bool:
    return memoryview(value)[0] == _QUOTE


def is_object(value: Raw) -> bool:
    return memoryview(value)[0] == _BRACE


def is_array(value: Raw) -> bool:
    return memoryview(value)[0] == _BRACKET


def starts_with(string: Raw, prefix: bytes) -> bool:
    """`prefix` has no character that JSON escapes."""
    return memoryview(string)[1 : len(prefix) + 1] == prefix


def literal(text: str) -> Raw:
    return Raw(jsonio.dumps(text))


def joined(strings: Sequence[Raw], separator: bytes = b"") -> Raw:
    """Several strings as one. `separator` is escaped already."""
    if len(strings) == 1:
        return strings[0]
    return Raw(b'"%b"' % separator.join([memoryview(string)[1:-1] for string in strings]))


def left_out(what: str) -> Raw:
    """A JSON string that stands where `what` stood."""
    return literal(f"[Left out here, because you cannot read it: {what}.]")


def of_type(noun: str, kind: str | None) -> str:
    return f"{noun} of type {kind[:_LONGEST_NAME]}" if kind else noun


def tell_of_missing_tools(messages: list[Json], names: Collection[str]) -> None:
    """Ends the first message that speaks to the model with a line on the tools that nothing can run.

    A system message of its own would displace the template's default one, and `default system_prompt`.
    """
    first = next((message for message in messages if message["role"] in ("system", "developer", "user")), None)
    if not names or first is None:
        return
    listed = ", ".join(name[:_LONGEST_NAME] for name in list(names)[:_MOST_NAMES])
    line = f"\n\n[These tools are not available here: {listed}.]"
    content = first["content"]
    if isinstance(content, list):
        first["content"] = [*content, {"type": "text", "text": line}]
    else:
        first["content"] = jsonio.loads(jsonio.dumps(content)) + line
