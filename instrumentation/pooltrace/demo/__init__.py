"""An ordinary application for `pooltrace demo` to watch. It knows nothing of the agent."""
