"""The connections, sessions and links of AMQP 1.0."""
