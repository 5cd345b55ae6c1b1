"""Queen MQ over HTTP: the client that queenctl and mqgov share, and mqgov's backend on it."""
