"""What a config needs of NATS: printed by `generate`, and verified by `check`."""
