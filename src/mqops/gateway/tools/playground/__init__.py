"""A gateway with a NATS server of its own and a web page, for trying things. Not for production."""
