"""What hooks call, on the application's threads. It appends events, and never changes the reducer's state."""
