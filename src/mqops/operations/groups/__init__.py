"""The verbs of `mqgov group`."""
