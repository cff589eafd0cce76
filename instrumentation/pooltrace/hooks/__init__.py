"""The only code that knows a library. Each library's module has an `install()` that patches its classes."""
