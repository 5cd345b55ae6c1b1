"""The places where the secrets of contexts are kept."""
