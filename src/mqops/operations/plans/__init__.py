"""The verbs of `mqgov plan`."""
