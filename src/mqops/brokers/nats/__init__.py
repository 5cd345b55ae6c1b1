"""NATS JetStream: a topic is a stream, an offset its sequence, and a group a consumer."""
