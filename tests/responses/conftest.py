from tests.server.conftest import client, engine, pytest_asyncio_loop_factories, rules

__all__ = ["client", "engine", "pytest_asyncio_loop_factories", "rules"]
