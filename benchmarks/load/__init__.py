"""What the load benchmarks share: a cheap engine, a cheap client, and the servers between them."""
