"""Splits a model's output into reasoning, content and calls as it arrives. `parser.py` is the place to start."""
