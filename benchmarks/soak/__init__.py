"""The soak: `scenes` says what is asked and what is right, `engine` plays it, and `apis` speaks for the clients."""
