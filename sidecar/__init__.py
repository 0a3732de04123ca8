"""A proxy beside one SGLang or vLLM server that makes reasoning and tool calls come out right.

docs/architecture.md defines the nouns, and follows one request through the packages.
"""
