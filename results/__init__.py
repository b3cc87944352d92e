"""The rows of docs/results.md: how each is run, what it scored, and the tables made of that."""
