"""What a forked child takes over from its parent, and from the sibling before it."""
