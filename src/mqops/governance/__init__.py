"""Risk, policy, approvals and the audit log. Knows no broker."""
