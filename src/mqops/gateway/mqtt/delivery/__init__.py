"""Moves messages between one connected MQTT session and NATS."""
