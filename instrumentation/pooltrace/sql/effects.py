"""What a statement does to its transaction or session."""

from enum import Enum, auto

from pooltrace.sql.dialects import Dialect
from pooltrace.sql.statements import Statement, keywords


class Effect(Enum):
    NONE = auto()
    BEGIN = auto()
    COMMIT = auto()
    ROLLBACK = auto()
    SESSION_STATE = auto()
    SESSION_RESET = auto()


# After BEGIN, any other word opens a block of procedural code.
_AFTER_BEGIN = keywords("WORK TRANSACTION TRAN ISOLATION READ NOT DEFERRABLE DEFERRED IMMEDIATE EXCLUSIVE")
_SET_ELSEWHERE = keywords("TRANSACTION CONSTRAINTS GLOBAL @GLOBAL PERSIST PERSIST_ONLY PASSWORD STATEMENT")
_TEMPORARY = keywords("TEMP TEMPORARY")
_XA = {"START": Effect.BEGIN, "BEGIN": Effect.BEGIN, "COMMIT": Effect.COMMIT, "ROLLBACK": Effect.ROLLBACK}


def effect_of(statements: list[Statement], dialect: Dialect, whole: bool) -> Effect:
    for statement in reversed(statements):
        if statement.upper in (["DISCARD", "ALL"], ["RESET", "ALL"]):
            return Effect.SESSION_RESET
        if _leaves_state(statement, dialect):
            return Effect.SESSION_STATE
    return _on_transaction(statements[0]) if whole and len(statements) == 1 else Effect.NONE


def _on_transaction(statement: Statement) -> Effect:
    match statement.upper:
        case ["BEGIN"] | ["START", "TRANSACTION", *_]:
            return Effect.BEGIN
        case ["BEGIN", mode, *rest] if mode in _AFTER_BEGIN and "ATOMIC" not in rest:
            return Effect.BEGIN
        case ["COMMIT", *_] | ["END"] | ["END", "WORK" | "TRANSACTION" | "AND", *_]:
            return Effect.COMMIT
        case ["ROLLBACK" | "ABORT", *rest] if "TO" not in rest:
            return Effect.ROLLBACK
        case ["XA", action, *_]:
            return _XA.get(action, Effect.NONE)
    return Effect.NONE


def _leaves_state(statement: Statement, dialect: Dialect) -> bool:
    words = statement.upper
    match words[:3]:
        case ["SET", "LOCAL", *_]:
            return dialect is Dialect.MYSQL  # where it is another spelling of SESSION
        case ["SET", "@", scope] | ["SET", scope, *_]:
            return scope not in _SET_ELSEWHERE
        case ["LISTEN" | "USE", *_]:
            return True
        case ["PREPARE", name, *_]:
            return name != "TRANSACTION"
        case ["DECLARE", *_]:
            return _has_phrase(words, "WITH HOLD")
        case ["CREATE", *_]:
            return _creates_temporary(words) and not _has_phrase(words, "ON COMMIT DROP")
        case ["SELECT" | "WITH", *_] if "INTO" in words:
            return _has_phrase(words, "INTO TEMP") or _has_phrase(words, "INTO TEMPORARY")
    return False


def _creates_temporary(words: list[str]) -> bool:
    modifiers = (word for word in words[1:] if word not in ("OR", "REPLACE", "GLOBAL", "LOCAL"))
    return next(modifiers, "") in _TEMPORARY


def _has_phrase(words: list[str], phrase: str) -> bool:
    return f" {phrase} " in f" {' '.join(words)} "
