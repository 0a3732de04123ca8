"""Asks an engine a few things, bare and through the rules, and says what is wrong and how to cure it.

`subject` does the asking, for an `examination` or for `replaying`. `checks` and `findings` only judge what came back.
"""
