"""The verbs that ask about one whole cluster: `doctor` and `capabilities`."""
