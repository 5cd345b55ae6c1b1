"""Exchanges, queues and bindings on JetStream, for both versions of AMQP."""
