"""The gateway's settings: their model, and the loader of the config file."""
