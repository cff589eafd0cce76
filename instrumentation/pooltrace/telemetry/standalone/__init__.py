"""Export by ourselves, for a signal that the application has no provider for."""
