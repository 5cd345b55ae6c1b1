"""What the verbs of several nouns share: positions, reading, copying and backups."""
