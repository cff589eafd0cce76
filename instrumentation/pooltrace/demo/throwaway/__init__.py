"""A throwaway PostgreSQL on loopback, for the demo. The tests and benchmarks use it too."""
