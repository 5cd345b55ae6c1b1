"""Contexts: their files, their secrets, and which of them share a cluster."""
