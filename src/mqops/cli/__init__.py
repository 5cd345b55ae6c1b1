"""Parsing and rendering for the three commands, and nothing else."""
