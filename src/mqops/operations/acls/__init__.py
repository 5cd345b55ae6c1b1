"""The verbs of `mqgov acl`."""
