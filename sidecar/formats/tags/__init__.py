"""Structural tags: the grammars that hold a model to a format. Each is a plain dict, xgrammar's inner `format`."""
