"""AMQP 0-9-1: its codec, connections and channels."""
