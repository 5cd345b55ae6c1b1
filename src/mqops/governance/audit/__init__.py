"""The tamper-evident audit log: a keyed hash chain across rotated files, with a signed head."""
