"""AMQP 0-9-1 and 1.0, served from NATS."""
