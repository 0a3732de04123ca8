"""What a format is, and how one is read from its file."""
