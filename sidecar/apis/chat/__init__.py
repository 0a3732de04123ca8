"""Chat Completions. The engine speaks it too, so its encoders keep every member that they do not know."""
