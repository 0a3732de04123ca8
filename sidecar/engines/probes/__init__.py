"""Each engine's own way to find its facts, render a prompt and read tokens. The only I/O besides `client`."""
