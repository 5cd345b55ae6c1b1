"""queenctl's reads, its data plane, and its writes as requests. Nothing here prints."""
