"""The types, frames and message sections of AMQP 1.0."""
