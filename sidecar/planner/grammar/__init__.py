"""The one grammar that a request ends up with, and who owns its reasoning section."""
