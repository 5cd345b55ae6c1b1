"""Drives a gateway or another broker with clients, and counts what really happened."""
