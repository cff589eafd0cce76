"""The agent in one process: switching on, the first use, forks, threads and the exit."""
