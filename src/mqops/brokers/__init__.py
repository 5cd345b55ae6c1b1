"""The broker model, the capability protocols, and one folder per backend."""
