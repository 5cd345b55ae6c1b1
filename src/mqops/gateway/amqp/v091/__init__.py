"""The connections and channels of AMQP 0-9-1."""
