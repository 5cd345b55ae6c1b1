"""The verbs that ask about whole clusters: `fleet`, `doctor` and `capabilities`."""
