"""vLLM: its releases, its spelling of requests, and its probe."""
