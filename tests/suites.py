"""The suites of `make test-brokers`, longest first. Run as a script, it prints their names."""

SUITES = {
    "kafka": "Kafka, on one node and on three, and the schema registries",
    "gateway": "the gateway with outside clients, a NATS cluster and Chromium",
    "pulsar": "Pulsar standalone",
    "rocketmq": "RocketMQ, on one broker and on two",
    "rabbitmq": "RabbitMQ, and the gateway beside it",
    "queen": "Queen MQ on PostgreSQL",
    "system": "Vault, the Secret Service, shells, ssh-keygen and installing the package",
}

if __name__ == "__main__":
    print(*SUITES)
