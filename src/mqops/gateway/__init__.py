"""MQTT and AMQP clients served from NATS JetStream."""
