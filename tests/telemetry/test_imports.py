"""The direct code loads only where it is used."""

from tests.support.programs import run_program


def test_the_public_api_does_not_load_the_direct_backends(postgres, receiver, tmp_path):
    program = f"import psycopg, sys; psycopg.connect({postgres.dsn!r}).close(); print(*sys.modules)"
    for export, expected in (("auto", True), ("api", False)):
        loaded = run_program(
            program, tmp_path, receiver, POOLTRACE_ENABLED="true", POOLTRACE_EXPORT=export
        ).stdout
        for module in ("spans", "encoding", "histograms"):
            assert (f"pooltrace.telemetry.direct.{module}" in loaded.split()) == expected
