apiVersion: mqgov-cli.io/ctx-export/v1
name: prod
context:
  backend: kafka
  kafkaBrokers:
  - k1.test:9093
  kafkaTls: true
  username: ops
  password: <REDACTED>
  credentialBackend: encrypted-file
  protected: true
  protectedTopics:
  - payments
