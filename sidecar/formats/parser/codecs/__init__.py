"""The ways that a call's arguments are written, and their mends. Each codec reads one and writes JSON as it goes."""
