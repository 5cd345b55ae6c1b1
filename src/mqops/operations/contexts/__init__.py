"""Reading and changing contexts, their roles and their secrets."""
