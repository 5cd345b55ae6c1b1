"""The verbs of `mqgov message`."""
