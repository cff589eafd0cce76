import pytest

from pooltrace.sql.describe import describe
from pooltrace.sql.dialects import Dialect

POSTGRESQL = [
    ('SELECT "a"."b" FROM "s"."a b" LEFT JOIN c USING (d, e), f ORDER BY g, h', 'SELECT "s"."a b" c f'),
    ("WITH r AS (SELECT a FROM t), s AS (SELECT 1) SELECT * FROM r", "SELECT t SELECT SELECT r"),
    ("WITH d AS (DELETE FROM a RETURNING b, c) INSERT INTO e SELECT * FROM d", "DELETE a INSERT e SELECT d"),
    ("SELECT * FROM (WITH a AS (SELECT 1), b AS (SELECT 2) SELECT * FROM c) d", "SELECT SELECT c"),
    ("UPDATE ONLY a SET b = 1, c = 2 FROM d WHERE e", "UPDATE a d"),
    ("DELETE FROM a USING b, c WHERE d", "DELETE a b c"),
    ("MERGE INTO a USING b ON c WHEN MATCHED THEN UPDATE SET d = 1, e = 2", "MERGE a b"),
    ("INSERT INTO a (b, c) VALUES (1, 2) ON CONFLICT (b) DO UPDATE SET b = 1, c = 2", "INSERT a"),
    ("SELECT * FROM a FOR NO KEY UPDATE OF a, b SKIP LOCKED", "SELECT a"),
    ("SELECT EXTRACT(year FROM b), trim(c FROM d), replace(e, 'f', 'g') FROM a", "SELECT a"),
    ("SELECT b IS DISTINCT FROM c FROM a WHERE d IS NOT DISTINCT FROM e", "SELECT a"),
    ("SELECT * FROM unnest(b, c) WITH ORDINALITY d JOIN a ON e = ARRAY[f, g]", "SELECT unnest a"),
    ("SELECT * FROM (a JOIN b ON c), LATERAL (VALUES (d), (e)) f, share", "SELECT a b share"),
    ("(SELECT a FROM t) UNION ALL (SELECT a FROM t) UNION SELECT a FROM u", "SELECT t SELECT u"),
    ("SELECT * FROM %s, %(name)s, 'secret', $1", "SELECT"),
    ("COPY a (b, c) FROM STDIN WITH (FORMAT binary)", "COPY a"),
    ("COPY (SELECT b FROM a) TO STDOUT", "COPY SELECT a"),
    ("TRUNCATE TABLE ONLY a", "TRUNCATE a"),
    ("CALL s.refund(1)", "CALL s.refund"),
    ("VACUUM (ANALYZE) a", "VACUUM a"),
    ("EXPLAIN (ANALYZE) UPDATE a SET b = 1", "EXPLAIN UPDATE a"),
    ("CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS i ON a (replace(b, 'c', 'd'))", "CREATE INDEX i"),
    ("CREATE TABLE a (b int REFERENCES c ON DELETE CASCADE)", "CREATE TABLE a"),
    ("CREATE OR REPLACE VIEW v AS SELECT * FROM a", "CREATE VIEW v SELECT a"),
    ("ALTER USER alice PASSWORD 'secret'", "ALTER USER"),
    ("GRANT SELECT, UPDATE ON a TO alice", "GRANT"),
    ("SET LOCAL ROLE alice", "SET LOCAL ROLE"),
    ("BEGIN; UPDATE a SET b = 1; UPDATE a SET b = 2; COMMIT;", "BEGIN UPDATE a COMMIT"),
    ('DECLARE "_django_curs_1" NO SCROLL CURSOR WITH HOLD FOR SELECT b FROM a', "DECLARE SELECT a"),
    ("FETCH FORWARD 100 FROM c_1", "FETCH"),
    ("CLOSE c_1", "CLOSE"),
    ('SAVEPOINT "s1403_x1"', "SAVEPOINT"),
    ("RELEASE SAVEPOINT __asyncpg_savepoint_1__;", "RELEASE SAVEPOINT"),
    ("ROLLBACK TO __asyncpg_savepoint_1__;", "ROLLBACK TO"),
    ("PREPARE p_1 (int) AS DELETE FROM a", "PREPARE DELETE a"),
    ("EXECUTE p_1(2)", "EXECUTE"),
    ("DEALLOCATE p_1", "DEALLOCATE"),
    ("COMMIT PREPARED 'secret'", "COMMIT PREPARED"),
    ("DO $$ BEGIN DELETE FROM secret; END $$", "DO"),
]
MYSQL = [
    ("INSERT IGNORE INTO `a` (b) VALUES (1) ON DUPLICATE KEY UPDATE b = VALUES(b), c = 1", "INSERT `a`"),
    ("REPLACE a SET b = 1, c = 2", "REPLACE a"),
    ("UPDATE LOW_PRIORITY a, b JOIN c ON d SET e = 1, f = 2", "UPDATE a b c"),
    ("SELECT STRAIGHT_JOIN b FROM a USE INDEX (c, d) LIMIT 1, 2", "SELECT a"),
    ('SELECT * FROM "secret"', "SELECT"),
    ("XA COMMIT 'secret'", "XA COMMIT"),
]


@pytest.mark.parametrize(
    ("dialect", "sql", "summary"),
    [(Dialect.POSTGRESQL, *case) for case in POSTGRESQL]
    + [(Dialect.MYSQL, *case) for case in MYSQL]
    + [(Dialect.OTHER, "INSERT OR REPLACE INTO [a b] VALUES (?)", "INSERT [a b]")],
)
def test_summary(dialect, sql, summary):
    assert describe(sql, dialect).summary == summary
