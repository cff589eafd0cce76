"""The cheap backends, and every use of a private name of OpenTelemetry. `compat.py` lists those."""
