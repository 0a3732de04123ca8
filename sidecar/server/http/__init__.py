"""The connections to clients and to the engine, and the bytes that cross them."""
