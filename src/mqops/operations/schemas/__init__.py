"""The verbs of `mqgov schema`."""
