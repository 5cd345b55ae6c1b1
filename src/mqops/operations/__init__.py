"""mqgov's verbs: a folder for each noun, and in it a file for each verb."""
