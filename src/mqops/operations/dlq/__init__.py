"""The verbs of `mqgov dlq`."""
