"""Checks of a RuleSet that need the planner: its own `test` blocks, and the tags that it can produce."""
