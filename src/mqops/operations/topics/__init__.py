"""The verbs of `mqgov topic`."""
