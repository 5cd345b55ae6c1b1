"""Tools for people who run message brokers: mqgov, queenctl and mq-gateway."""

__version__ = "0.1.0"
