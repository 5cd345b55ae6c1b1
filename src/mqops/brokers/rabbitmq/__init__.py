"""RabbitMQ: a topic is a queue. Messages go over AMQP, everything else over the management API."""
