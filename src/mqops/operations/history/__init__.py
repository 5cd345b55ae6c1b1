"""The verbs on what was done before: undo and the audit log."""
