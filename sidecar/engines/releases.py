"""What follows from an engine's version number."""

import re


def before_one(version: str | None) -> bool:
    return bool(version and re.match(r"0\.[1-9]", version))  # a build from source calls itself 0.0.0


def sglang_efforts(version: str | None) -> tuple[str, ...]:
    return ("low", "medium", "high") if before_one(version) else ()


def vllm_efforts(version: str | None) -> tuple[str, ...]:
    return ("none", "minimal", "low", "medium", "high", "xhigh", "max")
