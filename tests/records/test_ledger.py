import random
import re
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.core.errors import InputError
from rsi.records.ledger import LedgerWriter, query, read_ledger
from rsi.records.schema import ROW_TYPES, ChargeRow, RolloutRow, RunMetadataRow
from tests.support import sample_run as sample


def create_charge(key, usd=1.0):
    return ChargeRow(key=str(key), usd=usd)


def query_duckdb_file(run_dir, sql):
    with duckdb.connect(run_dir / "ledger.duckdb", read_only=True) as db:
        return db.execute(sql).fetchall()


@contextmanager
def start_python(script, *arguments):
    command = [sys.executable, "-uc", script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_read_ledger_returns_equal_rows_in_insertion_order(tmp_path):
    rows = [*sample.create_start_rows(), *sample.create_search_rows(), *sample.create_gate_rows()]
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(*rows)
    with read_ledger(tmp_path) as ledger:
        for row_type in ROW_TYPES:
            assert ledger.rows(row_type) == list({row.key: row for row in rows if type(row) is row_type}.values())
        assert ledger.get(type(rows[-1]), "gate") == rows[-1]
        assert ledger.get(RunMetadataRow, "absent") is None
        assert len(ledger.rows(RolloutRow, purpose="gate", success=True, challenger=None)) == 13
        with pytest.raises(TypeError, match="no column porpoise"):
            ledger.rows(RolloutRow, porpoise="gate")


def test_sync_to_duckdb_creates_typed_and_json_columns(tmp_path):
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(*sample.create_start_rows(), *sample.create_search_rows())
    assert query_duckdb_file(
        tmp_path, "SELECT position, success, challenger, usd, outcome->>'failure' FROM rollouts"
    ) == [
        (1, False, None, 0.04, "coverage_gap"),
        (2, False, 1, 0.02, "coverage_gap"),
        (3, True, 3, 0.02, None),
    ]
    assert query_duckdb_file(tmp_path, "SELECT DISTINCT reason FROM challengers") == [(sample.MARKUP,)]


def test_add_skips_existing_key(tmp_path):
    for usd in (1.0, 5.0):
        with LedgerWriter(tmp_path) as ledger:
            ledger.add(create_charge("a", usd), create_charge("a", 9.0))
            assert ledger.get_total_charges() == 1.0
    assert query_duckdb_file(tmp_path, "FROM charges") == [(1, "a", 1.0)]


def test_add_is_thread_safe(tmp_path):
    with LedgerWriter(tmp_path, sync_interval_seconds=0.01) as ledger, ThreadPoolExecutor(8) as pool:

        def add(number):
            ledger.add(create_charge(number), create_charge(number + 1))
            ledger.get_total_charges()
            return ledger.get(ChargeRow, str(number))

        assert all(pool.map(add, range(999)))
        assert ledger.get_total_charges() == len(ledger.rows(ChargeRow)) == 1000
    assert query_duckdb_file(tmp_path, "SELECT count(DISTINCT key), count(*), max(position) FROM charges") == [
        (1000,) * 3
    ]


def test_add_stores_any_text_unchanged(tmp_path):
    run_dir = tmp_path / "it's a [run] é*"
    with LedgerWriter(run_dir) as ledger:

        @given(st.text(), st.text())
        def add(key, text):
            ledger.add(RunMetadataRow(key=key, value={"text": text}))

        add()
        ledger.add(RunMetadataRow(key="half a pair", value={"text": "a\ud83d\0b"}))
        written = [(row.key, row.value["text"]) for row in ledger.rows(RunMetadataRow)]
    assert written[-1] == ("half a pair", "a?\0b")
    assert query_duckdb_file(run_dir, "SELECT key, value->>'text' FROM facts") == written


WRITER_SCRIPT = """
import itertools, sys
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import ChargeRow
ledger = LedgerWriter(sys.argv[1], sync_interval_seconds=0.001)
for number in itertools.count(ledger.count(ChargeRow) // 2):
    ledger.add(ChargeRow(key=f"{number}+", usd=1), ChargeRow(key=f"{number}-", usd=-1))
    print(number)
"""


def test_ledger_writer_loses_no_row_and_releases_lock_when_killed(tmp_path):
    rng = random.Random(0)
    for _ in range(4):
        with start_python(WRITER_SCRIPT, tmp_path) as writer:
            first = writer.stdout.readline()
            with pytest.raises(InputError, match="another search is running"):
                LedgerWriter(tmp_path)
            time.sleep(rng.uniform(0, 0.15))
            writer.kill()
            acknowledged = max(map(int, (first + writer.stdout.read()).split())) + 1
        [(count, total)] = query(tmp_path, "SELECT count(*), sum(usd) FROM charges").rows
        assert count >= 2 * acknowledged
        assert total == 0
    with LedgerWriter(tmp_path) as ledger:
        keys = [(row.key,) for row in ledger.rows(ChargeRow)]
    assert query_duckdb_file(tmp_path, "SELECT key FROM charges") == keys


DISK_FILLER_SCRIPT = """
import itertools, resource, sys
from rsi.core.errors import InfrastructureError
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import RunMetadataRow
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
number = 0
try:
    with LedgerWriter(sys.argv[1]) as ledger:
        for number in itertools.count():
            ledger.add(RunMetadataRow(key=str(number), value="x" * 5000))
except InfrastructureError as error:
    print(number, error)
"""


@pytest.mark.parametrize("max_file_bytes", [0, 200_000])
def test_add_raises_on_full_disk_and_keeps_earlier_rows(tmp_path, max_file_bytes):
    with start_python(DISK_FILLER_SCRIPT, tmp_path, max_file_bytes) as filler:
        added, message = filler.stdout.read().split(" ", 1)
    assert "free space" in message
    assert bool(int(added)) == bool(max_file_bytes)
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(RunMetadataRow(key="later", value=1))
    assert query_duckdb_file(tmp_path, "SELECT count(*) FROM facts") == [(int(added) + 1,)]


def test_query_includes_rows_not_yet_in_duckdb(tmp_path):
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(create_charge("old"))
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(create_charge("new"))
        assert query(tmp_path, "SELECT position, key FROM charges") == (["position", "key"], [(1, "old"), (2, "new")])
        assert query_duckdb_file(tmp_path, "SELECT key FROM charges") == [("old",)]


@pytest.mark.parametrize("read_only", [True, False])
def test_ledger_writer_continues_while_duckdb_file_is_locked(tmp_path, read_only):
    LedgerWriter(tmp_path).close()
    lock_script = f"import duckdb, sys; db = duckdb.connect(sys.argv[1], read_only={read_only}); print(); input()"
    with start_python(lock_script, tmp_path / "ledger.duckdb") as user:
        user.stdout.readline()
        with LedgerWriter(tmp_path) as ledger:
            ledger.add(create_charge("a"))
            assert query(tmp_path, "SELECT key FROM charges").rows == [("a",)]
        assert "is behind" in ledger.sync_error
    with LedgerWriter(tmp_path) as ledger:
        assert ledger.sync_error is None
    assert query_duckdb_file(tmp_path, "SELECT key FROM charges") == [("a",)]


@pytest.mark.parametrize("sql", ["SELEC 1", "FROM nothing", "DELETE FROM charges", "DELETE FROM stored.charges"])
def test_query_rejects_invalid_sql_and_writes(tmp_path, sql):
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(create_charge("a"))
    with pytest.raises(InputError, match="SQL on"):
        query(tmp_path, sql)


def test_ledger_writer_and_readers_reject_newer_format(tmp_path):
    LedgerWriter(tmp_path).close()
    with duckdb.connect(tmp_path / "ledger.duckdb") as db:
        db.execute("UPDATE format SET format_version = 7")
    for open_ledger in (LedgerWriter, lambda run_dir: query(run_dir, "SELECT 1")):
        with pytest.raises(InputError, match=r"ledger\.duckdb: format version 7 is newer"):
            open_ledger(tmp_path)
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 8")
    for open_ledger in (LedgerWriter, read_ledger):
        with pytest.raises(InputError, match=r"journal\.sqlite: format version 8 is newer"):
            open_ledger(tmp_path)


def test_ledger_writer_rebuilds_duckdb_but_rejects_lost_journal(tmp_path):
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(create_charge("a"))
    (tmp_path / "ledger.duckdb").unlink()
    LedgerWriter(tmp_path).close()
    assert query_duckdb_file(tmp_path, "SELECT key FROM charges") == [("a",)]
    (tmp_path / "journal.sqlite").write_text("not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        LedgerWriter(tmp_path)
    (tmp_path / "journal.sqlite").unlink()
    with pytest.raises(InputError, match=r"journal\.sqlite is missing"):
        LedgerWriter(tmp_path)


@pytest.mark.parametrize("name", ["why?", "file", "file/run"])
def test_ledger_writer_rejects_unusable_directory(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=re.escape(name)):
        LedgerWriter(tmp_path / name)


def test_query_runs_the_documented_examples(tmp_path):
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(*sample.create_start_rows(), *sample.create_search_rows(), *sample.create_gate_rows())
    page = (Path(__file__).parents[2] / "docs" / "ledger.md").read_text(encoding="utf-8")
    statements = re.findall(r"```sql(.*?)```", page, re.DOTALL)
    components, losses, stages = (query(tmp_path, sql).rows for sql in statements[:3])
    with LedgerWriter(tmp_path / "external") as ledger:
        sample.write_external_agent_run(ledger)
    messages, tools = (query(tmp_path / "external", sql).rows for sql in statements[3:])
    assert [row[2:4] for row in messages] == [(item["role"], item["content"]) for item in sample.TRANSCRIPT]
    assert tools == [("bash", 2)]
    assert components == [("lessons", 3, 1, 0.04)]
    assert losses == [("beta/task8", "coverage_gap", f"accepted an invalid program: {sample.MARKUP}")]
    assert stages == [("review", 54, 5400, 0.54), ("branch0", 26, 2600, 0.26)]
