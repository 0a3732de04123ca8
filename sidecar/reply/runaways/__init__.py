"""Sees that a generation has to be ended early: a loop, a spent budget, repeated calls, or endless whitespace."""
