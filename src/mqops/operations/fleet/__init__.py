"""The verbs of `mqgov fleet`."""
