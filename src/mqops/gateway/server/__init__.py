"""The gateway as a running process: start and stop, listeners, logs, health and metrics."""
