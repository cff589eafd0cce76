"""Fuzzes the sanitiser for crashes, surviving literals and slow inputs. From the repository's root:

    pip install atheris
    PYTHONPATH=instrumentation:. nice python tests/fuzz/fuzz_describe.py -max_total_time=120 -max_len=96

Keep what it finds in tests/sql/test_text.py or tests/sql/test_limits.py.
"""

import sys
import time

import atheris

with atheris.instrument_imports():
    from pooltrace.sql.describe import MAX_READ_CHARACTERS
    from pooltrace.sql.dialects import Dialect
    from tests.sql.reference import FRAGMENTS, assemble, check_exportable, check_no_canary_survives

# Far above linear work on the longest prefix, instrumented, and far below quadratic work.
SLOW_SECONDS = 0.25
WORDS = [fragment for fragment in FRAGMENTS if isinstance(fragment, str)]


def check_one(data):
    if len(data) < 3:
        return
    dialect, kind, payload = list(Dialect)[data[0] % 3], data[1], data[2:]
    if kind < 200:
        check_no_canary_survives(assemble(FRAGMENTS[byte % len(FRAGMENTS)] for byte in payload), dialect)
    elif kind < 255:
        check_exportable(payload, dialect)
        check_exportable(b"SELECT " + payload, dialect)
    else:
        check_repeated([WORDS[byte % len(WORDS)] for byte in payload[:7]], payload[-1] % 3, dialect)


def check_repeated(words, head, dialect):
    unit = "".join(words[head:]) or " "
    sql = "SELECT " + "".join(words[:head]) + unit * (MAX_READ_CHARACTERS // len(unit))
    started = time.process_time()
    check_exportable(sql, dialect)
    assert time.process_time() - started < SLOW_SECONDS, (words, head, dialect)


if __name__ == "__main__":
    atheris.Setup(sys.argv, check_one)
    atheris.Fuzz()
