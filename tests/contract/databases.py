"""A real server as the application sees it, and an administrator who says what is really going on there."""

import socket
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import psycopg
import pymysql

from pooltrace.model.scopes import UNTRACED, scope
from tests.support.agent import wait_until

CANARY = "canary-7f3a@example.com"
PASSWORD = "canary-password-51c9"


@dataclass
class Database:
    """The application's account. It has the table `orders(id, email)`, whose ids are unique."""

    host: str
    port: int
    database: str
    admin: object = field(repr=False)
    user: str = "shop"
    password: str = PASSWORD

    @property
    def dsn(self):
        return f"{self.scheme}://{self.user}:{self.password}@{self.host}:{self.port}/{self.database}"

    @property
    def address(self):
        return {"host": self.host, "port": self.port, "user": self.user, "password": self.password}

    @property
    def label(self):
        return f"{self.host}:{self.port}/{self.database}"

    def ask(self, *statements):
        """The first column of the last statement's rows."""
        with self.admin.cursor() as cursor:
            for sql in statements:
                cursor.execute(sql)
            return [row[0] for row in cursor.fetchall()] if cursor.description else []

    def sessions(self):
        return self.ask(self.SESSIONS)

    def sleeper(self):
        """Waits for a session of the application's to be inside `SLEEP`."""
        return wait_until(lambda: self.ask(f"{self.SESSIONS} and {self.IS_SLEEPING}"))[0]

    def end_sessions(self):
        for session in self.sessions():
            self.kill(session)
        wait_until(lambda: not self.sessions())

    @contextmanager
    def down(self):
        """The same database at a port of ours where nothing listens."""
        with socket.socket() as placeholder:
            placeholder.bind((self.host, 0))
            yield replace(self, port=placeholder.getsockname()[1])


class Postgres(Database):
    scheme = system = "postgresql"
    SESSIONS = "select pid from pg_stat_activity where usename = 'shop'"
    IS_SLEEPING = "wait_event = 'PgSleep'"
    SLEEP = "select pg_sleep(30)"
    DUPLICATE_KEY = REFUSED_COMMIT = "23505"

    def set_up(self):
        if not self.ask("select 1 from pg_roles where rolname = 'shop'"):
            self.ask(f"create role shop login password '{PASSWORD}'", "create schema authorization shop")
        self.ask(
            "drop table if exists shop.orders cascade",
            "create table shop.orders (id int primary key, email text unique deferrable initially deferred)",
            "alter table shop.orders owner to shop",
            "set search_path = shop",
        )

    def kill(self, session):
        self.ask(f"select pg_terminate_backend({session})")

    def transactions(self):
        return len(self.ask(f"{self.SESSIONS} and state like 'idle in transaction%'"))

    @contextmanager
    def refusing_commit(self, insert):
        """`insert(id, email)` runs in the application's transaction, whose commit then fails."""
        insert(1, CANARY)
        insert(2, CANARY)
        yield


class MySQL(Database):
    scheme = "mysql"
    SESSIONS = "select id from information_schema.processlist where user = 'shop'"
    IS_SLEEPING = "state = 'User sleep'"
    SLEEP = "select sleep(30)"
    DUPLICATE_KEY = "1062"
    REFUSED_COMMIT = "1290"

    @property
    def system(self):
        return "mariadb" if "MariaDB" in self.admin.get_server_info() else "mysql"

    def set_up(self):
        if not self.ask("select 1 from mysql.user where user = 'shop'"):
            self.ask(
                f"create user shop@'{self.host}' identified by '{PASSWORD}'",
                f"grant all on {self.database}.* to shop@'{self.host}'",
            )
        self.ask(
            "create table if not exists orders (id int primary key, email varchar(100))", "delete from orders"
        )

    def kill(self, session):
        try:
            self.ask(f"kill {session}")
        except pymysql.OperationalError as error:
            if error.args[0] != 1094:  # It has gone already.
                raise

    def transactions(self):
        # information_schema.innodb_trx is a cache that is not refreshed while it is being polled.
        (status,) = self._rows("show engine innodb status")
        return sum(line.startswith("---TRANSACTION") and "ACTIVE" in line for line in status[2].splitlines())

    def _rows(self, sql):
        with self.admin.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall()

    @contextmanager
    def refusing_commit(self, insert):
        insert(1, CANARY)
        self.ask("set global read_only = on")
        try:
            yield
        finally:
            self.ask("set global read_only = off")


@contextmanager
def database_on(server):
    """Enter it once the agent runs, so that the agent knows to leave the administrator alone."""
    token = scope.set(UNTRACED)
    try:
        if server.scheme == "mysql":
            account = {
                name: getattr(server, name) for name in ("host", "port", "user", "password", "database")
            }
            kind, admin = MySQL, pymysql.Connection(**account, autocommit=True, ssl_disabled=True)
        else:
            kind, admin = Postgres, psycopg.connect(server.dsn, autocommit=True)
    finally:
        scope.reset(token)
    with admin:
        database = kind(server.host, server.port, server.database, admin)
        database.set_up()
        try:
            yield database
        finally:
            database.end_sessions()
