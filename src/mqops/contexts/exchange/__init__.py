"""Contexts on their way to and from other machines and other tools."""
