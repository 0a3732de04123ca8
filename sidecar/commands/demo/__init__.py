"""The real sidecar before a stand-in engine that replays what SGLang wrote. tests/real/record_demo.py records it."""
