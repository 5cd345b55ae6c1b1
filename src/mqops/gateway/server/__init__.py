"""The gateway as a running process: start and stop, logs, health and metrics."""
