"""`docgraph predict`: from files to answers, on every core. `run.py` is the whole path."""
