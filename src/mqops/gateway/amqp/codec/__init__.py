"""AMQP values, addresses and frames to bytes and back. No I/O."""
