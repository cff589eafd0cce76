"""The only code that knows a library. Each `on_<package>.py` declares what is hooked when it is imported."""
