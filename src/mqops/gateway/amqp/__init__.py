"""What AMQP 0-9-1 and 1.0 share: the port, exchanges, queues and their readers."""
