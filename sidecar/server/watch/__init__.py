"""Keeps the facts about the engine, and the rules, current."""
