"""Changes a history only where the engine's template would refuse it, lose its text, or pair it wrongly.

What every step keeps to:

- No text is lost.
- What a message becomes depends on nothing after its own turn. The next request therefore begins with the same
  bytes, and the engine's prefix cache holds.
- A message that it cannot read is left for the engine to judge.
"""
