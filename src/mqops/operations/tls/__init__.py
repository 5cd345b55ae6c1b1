"""The verbs of `mqgov tls`."""
