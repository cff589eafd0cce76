"""What `pooltrace demo` watches: an ordinary application and its database. Neither knows of the agent."""
