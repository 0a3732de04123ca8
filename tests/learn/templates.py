"""Chat templates of invented families, one for each shape that learning has to cope with."""

from tests.support.templates.model import Model

END = "<|stop|>"


def template(turn, prompt="", before=""):
    """`turn` renders the assistant's message `m`; `prompt` follows the assistant's header in a generation prompt."""
    return (
        before
        + "{% if tools %}<|from|>tools\n{{ tools | tojson }}<|stop|>{% endif %}"
        + "{% for m in messages %}<|from|>{{ m.role }}:\n"
        + f"{{% if m.role == 'assistant' %}}{turn}{{% else %}}{{{{ m.content }}}}{{% endif %}}<|stop|>{{% endfor %}}"
        + f"{{% if add_generation_prompt %}}<|from|>assistant:\n{prompt}{{% endif %}}"
    )


def each_call(call, opening="", separator="", closing=""):
    """`call` renders one, from `c.id` and its function `f`."""
    return (
        f"{{% if m.tool_calls %}}{opening}{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}"
        f"{{% if not loop.last %}}{separator}{{% endif %}}{{% endfor %}}{closing}{{% endif %}}"
    )


def each_argument(argument, separator=""):
    """`argument` renders one, from `k` and `v`."""
    return (
        f"{{% for k, v in f.arguments.items() %}}{argument}"
        f"{{% if not loop.last %}}{separator}{{% endif %}}{{% endfor %}}"
    )


def model(source, thinking_on=None):
    return Model(source, [END], thinking_on)


TEXT = "{{ m.content }}"
THOUGHT = "{{ m.reasoning_content }}"
VALUE = "{{ v if v is string else v | tojson }}"
JSON = "{{ f.arguments | tojson }}"
OBJECT = "{{ {'name': f.name, 'arguments': f.arguments} | tojson }}"
MUSING = f"<muse>{THOUGHT}</muse>{TEXT}"
OPENS_UNLESS_OFF = "<muse>{% if enable_thinking is false %}</muse>{% endif %}"

HERMES_CALLS = each_call(f"<tool_call>\n{OBJECT}\n</tool_call>", separator="\n")
THINKING = f"<think>{THOUGHT}</think>{TEXT}"
THINKS_UNLESS_OFF = OPENS_UNLESS_OFF.replace("muse", "think")
HERMES = template(THINKING + HERMES_CALLS, THINKS_UNLESS_OFF)
PAIRS = template(
    MUSING
    + each_call(
        "<act name='{{ f.name }}'>" + each_argument(f"<set {{{{ k }}}}>{VALUE}</set>") + "</act>",
        "<acts>",
        "",
        "</acts>",
    ),
    OPENS_UNLESS_OFF,
)
WITHOUT_CALLS = template(MUSING, OPENS_UNLESS_OFF)
_KEYWORDS = "{{ f.name }}(" + each_argument("{{ k }}={{ v | tojson }}", ", ") + ")"
_TYPED = "‹k›{{ k }}‹t›{{ 'text' if v is string else 'data' }}‹v›" + VALUE + "‹/v›"

DERIVED = {
    "pairs in a section": PAIRS,
    "objects with other keys, in a list": template(
        MUSING + each_call("{{ {'tool': f.name, 'input': f.arguments} | tojson }}", "[DO][", ", ", "][DONE]"),
        OPENS_UNLESS_OFF,
    ),
    "a name, then JSON, between fences": template(
        f"@@idea@@{THOUGHT}@@said@@{TEXT}" + each_call(f"@@run@@{{{{ f.name }}}}@@with@@{JSON}@@ran@@")
    ),
    "the name as a key": template(TEXT + each_call("{{ {f.name: f.arguments} | tojson }}", "<to>[", ", ", "]</to>")),
    "a row of messages": (
        "{% for m in messages %}<|from|>{{ m.role }}{% if m.role != 'assistant' %}<|text|>{{ m.content }}{% else %}"
        + f"<|idea|>{THOUGHT}{{% if m.content %}}<|more|><|from|>assistant<|text|>{TEXT}{{% endif %}}"
        + each_call(f"<|more|><|from|>assistant<|use|>{{{{ f.name }}}}<|args|>{JSON}")
        + "{% endif %}<|stop|>{% endfor %}{% if add_generation_prompt %}<|from|>assistant{% endif %}"
    ),
    "numbered calls": template(TEXT + each_call(f"<do n={{{{ loop.index }}}} f={{{{ f.name }}}}>{JSON}</do>")),
    "only the id names the tool": template(TEXT + each_call(f"<|go|>{{{{ c.id }}}}<|with|>{JSON}<|gone|>")),
    "Python": template(MUSING + each_call(_KEYWORDS, "<py>", "; ", "</py>"), "<muse>"),
    "typed pairs": template(TEXT + each_call("‹call›{{ f.name }}" + each_argument(_TYPED) + "‹/call›")),
    "an answer in markers of its own": template(
        f"<|mind|>{THOUGHT}<|/mind|>{{% if m.content %}}<|say|>{TEXT}<|/say|>{{% endif %}}"
        + each_call(f"<|use|>{OBJECT}<|/use|>")
    ),
    "phrases for markers": template(
        f"My thoughts: {THOUGHT} My reply: {TEXT}" + each_call(f"\nACTION {{{{ f.name }}}} INPUT {JSON}")
    ),
    "one call at most": template(
        "{{ raise_exception('one call') if m.tool_calls | length > 1 else '' }}"
        + TEXT
        + each_call(f"<fn>{OBJECT}</fn>")
    ),
}
