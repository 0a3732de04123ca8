"""The APIs that clients speak. Each is one module or folder: its request as a chat, events as its bytes, its errors."""
