"""Broker-neutral use cases, one module per noun."""
