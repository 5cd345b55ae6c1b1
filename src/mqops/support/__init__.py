"""Utilities that every layer shares: errors, files, times, YAML, HTTP, TLS and redaction."""
