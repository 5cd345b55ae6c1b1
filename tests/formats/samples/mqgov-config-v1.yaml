apiVersion: mqgov-cli.io/context/v1
current-context: prod
contexts:
  prod:
    backend: kafka
    kafkaBrokers: ["k1.test:9093"]
    kafkaTls: true
    kafkaSaslMechanism: PLAIN
    username: ops
    password: "credstore:encrypted-file"
    credentialBackend: encrypted-file
    protected: true
    protectedTopics: [payments]
    ticketPattern: "^OPS-[0-9]+$"
    roles: {"oncall@bastion": admin}
    server: ""
    otlpRedact: false
    backupKeep: 10
