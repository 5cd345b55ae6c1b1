"""What MQTT and AMQP share: accounts, identity, routing, storing and leases."""
