"""Small MQTT, AMQP and NATS clients with one interface, for `bench` and the playground's page."""
