"""Writes calls as each family's chat template does. It shares nothing with the format files, so it can check them."""

import json


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _raw(value):
    return value if isinstance(value, str) else _json(value)


def _pairs(arguments, write):
    return "".join(write(key, value) for key, value in arguments.items())


def kimi_k2(calls):
    body = "".join(
        f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{_json(arguments)}<|tool_call_end|>"
        for index, (name, arguments) in enumerate(calls)
    )
    return f"<|tool_calls_section_begin|>{body}<|tool_calls_section_end|>"


def kimi_k3(calls):
    def attribute(text):
        return text.replace("&", "&amp;").replace('"', "&quot;")

    def pair(key, value):
        kinds = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
        head = f'<|open|>argument key="{attribute(key)}" type="{kinds.get(type(value), "null")}"<|sep|>'
        return f"{head}{_raw(value)}<|close|>argument<|sep|>"

    body = "".join(
        f'<|open|>call tool="{attribute(name)}" index="{index}"<|sep|>{_pairs(arguments, pair)}<|close|>call<|sep|>'
        for index, (name, arguments) in enumerate(calls, 1)
    )
    return f"<|close|>response<|sep|><|open|>tools<|sep|>{body}<|close|>tools<|sep|><|close|>message<|sep|>"


def hermes(calls):
    return "\n".join(f"<tool_call>\n{_json({'name': name, 'arguments': given})}\n</tool_call>" for name, given in calls)


def qwen3_coder(calls):
    def pair(key, value):
        return f"<parameter={key}>\n{_raw(value)}\n</parameter>\n"

    return "\n".join(
        f"<tool_call>\n<function={name}>\n{_pairs(arguments, pair)}</function>\n</tool_call>"
        for name, arguments in calls
    )


def deepseek_r1(calls):
    body = "\n".join(
        f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n{_json(arguments)}\n```<｜tool▁call▁end｜>"
        for name, arguments in calls
    )
    return f"<｜tool▁calls▁begin｜>{body}<｜tool▁calls▁end｜>"


def deepseek_v31(calls):
    body = "".join(
        f"<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>{_json(given)}<｜tool▁call▁end｜>" for name, given in calls
    )
    return f"<｜tool▁calls▁begin｜>{body}<｜tool▁calls▁end｜>"


def _dsml(section, prefix):
    def pair(key, value):
        is_string = _json(isinstance(value, str))
        return f'<{prefix}parameter name="{key}" string="{is_string}">{_raw(value)}</{prefix}parameter>\n'

    def write(calls):
        body = "".join(
            f'<{prefix}invoke name="{name}">\n{_pairs(arguments, pair)}</{prefix}invoke>\n' for name, arguments in calls
        )
        return f"\n\n<{prefix}{section}>\n{body}</{prefix}{section}>"

    return write


def _glm(gap):
    def pair(key, value):
        return f"<arg_key>{key}</arg_key>{gap}<arg_value>{_raw(value)}</arg_value>{gap}"

    return lambda calls: gap.join(f"<tool_call>{name}{gap}{_pairs(given, pair)}</tool_call>" for name, given in calls)


def minimax_m2(calls):
    def pair(key, value):
        return f'<parameter name="{key}">{_raw(value)}</parameter>\n'

    body = "".join(f'<invoke name="{name}">\n{_pairs(arguments, pair)}</invoke>\n' for name, arguments in calls)
    return f"<minimax:tool_call>\n{body}</minimax:tool_call>"


def minimax_m3(calls):
    space = "]<]minimax[>["

    def element(key, value):
        if isinstance(value, list):
            inner = "".join(element("item", entry) for entry in value)
        else:
            inner = _pairs(value, element) if isinstance(value, dict) else _raw(value)
        return f"{space}<{key}>{inner}{space}</{key}>"

    body = "".join(f'{space}<invoke name="{name}">{_pairs(given, element)}{space}</invoke>\n' for name, given in calls)
    return f"{space}<tool_call>\n{body}{space}</tool_call>"


def harmony(calls):
    return "<|call|><|start|>assistant".join(
        f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{_json(arguments)}"
        for name, arguments in calls
    )


def llama3_json(calls):
    return "; ".join(_json({"name": name, "parameters": arguments}) for name, arguments in calls)


def pythonic(calls):
    def keywords(arguments):
        return ", ".join(f"{key}={value!r}" for key, value in arguments.items())

    return f"[{', '.join(f'{name}({keywords(arguments)})' for name, arguments in calls)}]"


def mistral(calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{_json(arguments)}" for name, arguments in calls)


def gemma4(calls):
    def literal(value):
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{literal(entry)}" for key, entry in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(literal, value)) + "]"
        return f'<|"|>{value}<|"|>' if isinstance(value, str) else _json(value)

    return "".join(f"<|tool_call>call:{name}{literal(arguments)}<tool_call|>" for name, arguments in calls)


WRITERS = {
    "deepseek_r1": deepseek_r1,
    "deepseek_v31": deepseek_v31,
    "deepseek_v32": _dsml("function_calls", "｜DSML｜"),
    "deepseek_v4": _dsml("tool_calls", "｜DSML｜"),
    "deepseek_v41": _dsml("calls", "｜DSML｜ "),
    "gemma4": gemma4,
    "glm45": _glm("\n"),
    "glm47": _glm(""),
    "harmony": harmony,
    "hermes": hermes,
    "kimi_k2": kimi_k2,
    "kimi_k3": kimi_k3,
    "llama3_json": llama3_json,
    "minimax_m2": minimax_m2,
    "minimax_m3": minimax_m3,
    "mistral": mistral,
    "pythonic": pythonic,
    "qwen3_coder": qwen3_coder,
}


def schema_for(value):
    """A schema that gives the type of every part of a value."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_for(entry) for key, entry in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": [schema_for(entry) for entry in value]}
    return {"type": {str: "string", bool: "boolean", int: "integer", float: "number"}.get(type(value), "null")}
