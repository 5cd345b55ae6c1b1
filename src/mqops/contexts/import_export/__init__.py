"""Exports contexts, and imports them from exports, Kafka clients and the NATS CLI."""
