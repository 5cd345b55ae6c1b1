"""The verbs of `mqgov ctx`."""
