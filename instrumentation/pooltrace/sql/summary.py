"""The `db.query.summary` of statements: their operations and targets, in source order."""

from itertools import groupby

from pooltrace.sql.statements import Statement, is_name, keywords

MAX_SUMMARY_CHARACTERS = 255

# An operation, followed by its targets.
Clause = list[str]

_WRITES = keywords("INSERT REPLACE UPSERT UPDATE DELETE MERGE")
_QUERIES = _WRITES | {"SELECT", "WITH"}
_BEFORE_A_TARGET = keywords(
    "INTO ONLY LATERAL IGNORE LOW_PRIORITY HIGH_PRIORITY DELAYED OR REPLACE ROLLBACK ABORT FAIL"
)
_AFTER_THE_TARGETS = keywords(
    """WHERE GROUP HAVING WINDOW ORDER LIMIT OFFSET FETCH UNION INTERSECT EXCEPT SET VALUES RETURNING UPDATE
    SHARE INTO"""
)
# Roles, databases and schemas are left unnamed: their names are often a customer's.
_NAMED_OBJECTS = keywords("TABLE VIEW INDEX SEQUENCE FUNCTION PROCEDURE TRIGGER TYPE DOMAIN EXTENSION")
_OBJECTS = _NAMED_OBJECTS | keywords(
    """ACCESS AGGREGATE CAST COLLATION CONVERSION DATABASE EVENT GROUP INSTANCE LANGUAGE OBJECT OPERATOR OWNED
    POLICY PRIVILEGES PUBLICATION ROLE ROUTINE RULE SCHEMA SEARCH SERVER SESSION STATISTICS SUBSCRIPTION
    SYSTEM TABLESPACE TRANSFORM USER WRAPPER"""
)
_BEFORE_A_NAME = keywords(
    "IF NOT EXISTS ONLY CONCURRENTLY ON TABLE TABLES FULL FREEZE VERBOSE ANALYZE MATERIALIZED VIEW"
)
_TAKE_A_NAME = keywords(
    "CALL COPY TRUNCATE LOCK TABLE VACUUM ANALYZE ANALYSE REFRESH CLUSTER OPTIMIZE REPAIR DESCRIBE DESC"
)
_WRAP_A_QUERY = keywords("EXPLAIN DECLARE PREPARE COPY CREATE")
# Keywords that belong to the operation. What follows them (a savepoint, a cursor, a value) is left out.
_PHRASES = {
    "START": keywords("TRANSACTION"),
    "PREPARE": keywords("TRANSACTION"),
    "COMMIT": keywords("PREPARED"),
    "ROLLBACK": keywords("PREPARED TO SAVEPOINT"),
    "RELEASE": keywords("SAVEPOINT"),
    "XA": keywords("START BEGIN END PREPARE COMMIT ROLLBACK RECOVER"),
    "SET": keywords("LOCAL SESSION TRANSACTION CONSTRAINTS ROLE AUTHORIZATION"),
    "RESET": keywords("ALL ROLE"),
    "DISCARD": keywords("ALL PLANS SEQUENCES TEMP TEMPORARY"),
}


def summarise(statements: list[Statement]) -> str:
    clauses = [clause for statement in statements for clause in _clauses(statement)]
    kept = []
    length = -1
    # A clause repeated (a batch, a chain of UNIONs) counts once, or each length would be a new summary.
    for word in (word for clause, _ in groupby(clauses) for word in clause):
        length += len(word) + 1
        if length > MAX_SUMMARY_CHARACTERS:
            break
        kept.append(word)
    return " ".join(kept)


def _clauses(statement: Statement) -> list[Clause]:
    verb = statement.upper[0]
    if verb in _QUERIES:
        return _query_clauses(statement)
    clauses = [_command_clause(statement)]
    if verb in _WRAP_A_QUERY:
        for index, word in enumerate(statement.upper):
            if word in _QUERIES and _starts_a_wrapped_query(statement, index):
                return clauses + _query_clauses(statement.tail(index))
    return clauses


def _starts_a_wrapped_query(statement: Statement, index: int) -> bool:
    verb, previous = statement.upper[0], statement.upper[index - 1]
    if statement.upper[index] in _WRITES and not is_name(statement.word(index + 1)):
        return False
    return verb == "EXPLAIN" or previous in ("AS", "(") or (verb, previous) == ("DECLARE", "FOR")


def _command_clause(statement: Statement) -> Clause:
    tokens, words = statement
    verb = words[0]
    if verb in ("CREATE", "ALTER", "DROP"):
        for index, word in enumerate(words[:16]):
            if word in _OBJECTS:
                name = _name_from(statement, index + 1) if word in _NAMED_OBJECTS else []
                return [f"{tokens[0]} {tokens[index]}", *name]
    if verb in _TAKE_A_NAME:
        has_options = verb != "COPY" and statement.word(1) == "(" and ")" in words
        return [tokens[0], *_name_from(statement, words.index(")") + 1 if has_options else 1)]
    phrase = _PHRASES.get(verb, ())
    rest = (token for token, word in zip(tokens[1:4], words[1:4], strict=True) if word in phrase)
    return [" ".join((tokens[0], *rest))]


def _name_from(statement: Statement, index: int) -> list[str]:
    while statement.word(index) in _BEFORE_A_NAME:
        index += 1
    return [statement.tokens[index]] if is_name(statement.word(index)) else []


class _Level:
    """The state inside one pair of brackets."""

    def __init__(self, operation: str = "", listing: bool = False, expecting: bool = False) -> None:
        self.operation = operation  # none in a function's arguments, where FROM names no table
        self.listing = listing  # a comma here is followed by a target
        self.expecting = expecting  # the next name is a target


def _query_clauses(statement: Statement) -> list[Clause]:
    tokens, words = statement
    clauses: list[Clause] = []
    outer: list[_Level] = []
    level = _Level()
    for index, word in enumerate(words):
        if word == ",":
            level.expecting = level.listing
        elif word in ("(", "["):
            outer.append(level)
            joins, level.expecting = level.expecting, False
            level = _Level(listing=joins, expecting=joins)
        elif word in (")", "]"):
            level = outer.pop() if outer else _Level()
        elif word == "SELECT" or (word in _WRITES and _starts_a_write(statement, index)):
            clauses.append([tokens[index]])
            level = _Level(word, listing=word == "UPDATE", expecting=word not in ("SELECT", "DELETE"))
        elif _introduces_targets(statement, index, level):
            level.listing = level.expecting = True
        elif level.expecting and word in _BEFORE_A_TARGET:
            continue
        elif word in (("WITH", "VALUES") if level.expecting else _AFTER_THE_TARGETS):
            level.listing = level.expecting = False
        elif level.expecting:
            level.expecting = False
            if clauses and is_name(word) and (word, statement.word(index + 1)) != ("ROWS", "FROM"):
                clauses[-1].append(tokens[index])
    return clauses


def _starts_a_write(statement: Statement, index: int) -> bool:
    """False for FOR UPDATE, DO UPDATE, MERGE's actions, and the functions INSERT() and REPLACE()."""
    return index == 0 or (statement.upper[index - 1] in "()" and is_name(statement.word(index + 1)))


def _introduces_targets(statement: Statement, index: int, level: _Level) -> bool:
    words = statement.upper
    match words[index]:
        case "FROM":
            return bool(level.operation) and words[index - 1] != "DISTINCT"
        case "JOIN" | "STRAIGHT_JOIN":
            return level.listing
        case "USING":
            return level.operation in ("DELETE", "MERGE") and statement.word(index + 1) != "("
    return False
