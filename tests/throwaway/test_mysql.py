import asyncio
import importlib

import aiomysql
import pymysql
import pytest

from tests.support.mysql import throwaway_mysql


def login(server):
    return {"host": server.host, "port": server.port, "user": server.user, "password": server.password}


def ask(server, query, driver=pymysql):
    with driver.connect(**login(server), database=server.database, autocommit=True) as connection:
        cursor = connection.cursor()
        cursor.execute(query)
        return cursor.fetchone()


@pytest.fixture
def mysql_before_any_login(mysql):
    """Empties the server's password cache, so that the driver has to do the whole key exchange."""
    ask(mysql, "FLUSH PRIVILEGES")
    return mysql


@pytest.mark.parametrize("driver", ["pymysql", pytest.param("MySQLdb", marks=pytest.mark.mysqlclient)])
def test_blocking_drivers_connect(mysql_before_any_login, driver):
    assert ask(mysql_before_any_login, "SELECT DATABASE()", importlib.import_module(driver)) == ("app",)


def test_aiomysql_connects(mysql_before_any_login):
    async def select():
        async with aiomysql.connect(**login(mysql_before_any_login)) as connection:
            cursor = await connection.cursor()
            await cursor.execute("SELECT 1")
            return await cursor.fetchone()

    assert asyncio.run(select()) == (1,)


@pytest.mark.parametrize("user", ["root", "pooltrace", "anyone"])
def test_nobody_gets_in_without_the_password(mysql, user):
    assert ask(mysql, "SELECT @@bind_address") == ("127.0.0.1",)
    with pytest.raises(pymysql.OperationalError, match="Access denied"):
        pymysql.connect(host=mysql.host, port=mysql.port, user=user)


def test_settings_and_data_last_through_a_restart_and_then_go():
    with throwaway_mysql(max_connections=17) as server:
        ask(server, "CREATE TABLE kept AS SELECT 7 AS n")
        server.stop()
        with pytest.raises(pymysql.OperationalError, match="refused"):
            ask(server, "SELECT 1")
        server.start()
        assert ask(server, "SELECT n, @@max_connections FROM kept") == (7, 17)
    assert not server.folder.exists()
    with pytest.raises(pymysql.OperationalError, match="refused"):
        ask(server, "SELECT 1")
