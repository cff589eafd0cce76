"""The server's side of a wait, from one read-only connection to POOLTRACE_SERVER_DSN."""
