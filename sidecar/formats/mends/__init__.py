"""Mends for a model's slips. Each applies only where the text has one reading, and none changes a valid call."""
