"""Apache Pulsar, through its admin REST API and a small client of its binary protocol."""
