"""Kafka's wire format: bytes in, values out, and no I/O."""
