"""Patches that SQLAlchemy takes for frames of its own."""

from functools import partial

from pooltrace.integrations.common import hooking

# To point a warning at the application, it counts the frames of modules named like this.
around = partial(hooking.around, module="sqlalchemy.pooltrace")
