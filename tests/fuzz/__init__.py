"""The fuzzers: `campaign` drives one target and shrinks what it finds, and `mutation` spoils well-formed inputs."""
