"""The gateway's own NATS client: small, and without a task or future per message."""
