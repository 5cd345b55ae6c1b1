"""The built-in context: a local nats-server that holds a sample shop."""
