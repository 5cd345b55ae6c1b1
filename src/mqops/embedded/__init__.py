"""Finds, starts and stops a local nats-server."""
