"""What can be wrong with a pool: a file for each cause, and `rules.py` for the order they are tried in."""
