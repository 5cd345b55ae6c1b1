"""The verbs of `mqgov audit`."""
