"""queenctl's use cases. They take a client and plain values, and never print."""
