"""The words of the rules that the planner branches on, as types."""

from typing import Literal

Mode = Literal["on", "off", "adaptive"]
NativeThinking = Literal["on", "off", "adaptive", "always", "never"]
ThinkingSwitch = Literal["kwargs", "effort", "none"]
Owner = Literal["engine", "sidecar", "nobody"]
ChoiceKind = Literal["none", "auto", "required", "named"]
Strength = Literal["force", "default", "limit"]

Effort = str | float
"""A level such as "high". Engines and templates also take words and numbers of their own."""

KWARGS = "chat_template_kwargs"
