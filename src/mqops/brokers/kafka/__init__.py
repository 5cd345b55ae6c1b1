"""Apache Kafka, and schema registries that speak the Confluent API."""
