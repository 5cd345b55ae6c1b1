"""Checks that an account's streams, buckets and rights are what the gateway needs."""
