import os
import socket
import stat
import tempfile

import psycopg
import pytest

from pooltrace.demo.throwaway import postgres as postgres_module
from pooltrace.demo.throwaway import server as server_module
from pooltrace.demo.throwaway.errors import ThrowawayError
from pooltrace.demo.throwaway.postgres import throwaway_postgres


def ask(server, query):
    with psycopg.connect(server.dsn) as connection:
        return connection.execute(query).fetchone()[0]


def test_it_is_closed_to_other_users(postgres):
    assert ask(postgres, "SHOW listen_addresses") == "127.0.0.1"
    assert ask(postgres, "SHOW unix_socket_directories") == ""
    assert stat.S_IMODE(postgres.folder.stat().st_mode) == 0o700
    assert postgres.folder.stat().st_uid != 0
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres.dsn, password="wrong")


def test_it_is_set_up_for_tests(postgres):
    assert ask(postgres, "SHOW fsync") == "off"
    assert ask(postgres, "SHOW server_encoding") == "UTF8"
    assert int(ask(postgres, "SHOW max_prepared_transactions")) > 0


def test_settings_and_data_last_through_a_restart():
    with throwaway_postgres(max_connections=17, log_line_prefix="it's 1 ", jit=False) as server:
        with psycopg.connect(server.dsn, autocommit=True) as open_session:
            open_session.execute("CREATE TABLE kept AS SELECT 7 AS n")
            server.stop()
            server.stop()
            with pytest.raises(psycopg.OperationalError, match="refused"):
                psycopg.connect(server.dsn)
        server.start()
        server.start()
        assert ask(server, "SELECT n FROM kept") == 7
        assert ask(server, "SHOW max_connections") == "17"
        assert ask(server, "SHOW log_line_prefix") == "it's 1 "


def test_a_bad_setting_fails_in_one_line_and_leaves_nothing(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        with pytest.raises(ThrowawayError, match=r"^postgres did not start: .*max_conections.*\Z"):
            throwaway_postgres(max_conections=5).__enter__()
        assert os.listdir(folder) == []


def test_it_starts_in_awkward_surroundings(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # Closed to other users.
    monkeypatch.setenv("LC_ALL", "xx_XX.UTF-8")
    monkeypatch.setenv("PGDATA", str(tmp_path / "elsewhere"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = iter([taken.getsockname()[1], server_module.free_port()])
        monkeypatch.setattr(server_module, "free_port", ports.__next__)
        with throwaway_postgres() as server:
            assert ask(server, "SELECT inet_server_port()") == server.port != taken.getsockname()[1]


def test_without_an_installed_server_it_runs_conda_forge_s(monkeypatch):
    monkeypatch.setattr(postgres_module, "installed_postgres", lambda: None)
    with throwaway_postgres() as server:
        assert "conda" in ask(server, "SELECT version()")
