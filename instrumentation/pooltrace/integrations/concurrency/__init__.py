"""Event loops and worker threads. Importing one of these libraries does not load the agent."""
