"""The ways that a call's arguments are written. Each codec reads one from the tape and writes JSON as it goes."""
