"""Plans a chat with a known format: reads the request, decides, and writes the body."""
