"""The families of SQL whose quoting and comments differ."""

from enum import Enum


class Dialect(Enum):
    POSTGRESQL = "postgresql"
    MYSQL = "mysql"
    OTHER = "other"  # SQLite and unknown databases

    # Enum's own hash is Python code, and every statement looks up its dialect.
    __hash__ = object.__hash__
