"""What each process records of its pools, and the files that it saves."""
