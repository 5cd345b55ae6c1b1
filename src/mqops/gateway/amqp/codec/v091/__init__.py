"""The frames and methods of AMQP 0-9-1."""
