"""The agent's cost, as a ratio to its peers in one interleaved run: `make bench`."""
