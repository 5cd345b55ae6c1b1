"""AMQP 1.0: its codec, connections, sessions and links."""
