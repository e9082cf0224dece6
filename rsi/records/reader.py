"""The ledger's SQLite journal, to which each row is written first.

DuckDB takes milliseconds per row and locks other processes out. SQLite commits a row in microseconds, finds it by key
and allows concurrent readers, so the search writes and reads here, and `duckdb_export.py` copies rows in batches.
"""

import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from rsi.core.errors import InfrastructureError, InputError
from rsi.core.files import check_format_version
from rsi.records.schema import FORMAT_VERSION, ROW_TYPES, LedgerRow, get_column_defaults

JOURNAL_FILE = "journal.sqlite"
DUCKDB_FILE = "ledger.duckdb"
SCAN_PAGE_SIZE = 200  # rows fetched at once by a scan


class LedgerReader:
    """Reads a run's rows, also while another process adds to them. Thread-safe."""

    def __init__(self, run_dir: Path, *, create: bool = False, allow_empty: bool = False) -> None:
        self.run_dir = Path(run_dir).resolve()
        self.path = self.run_dir / JOURNAL_FILE
        self._lock = threading.RLock()
        self._charge_total = (0, 0.0)  # the position of the last charge summed, and the sum
        if not create and not self.path.is_file():
            raise InputError(f"{run_dir}: not the directory of a run (it has no {JOURNAL_FILE})")
        # Before connecting, because SQLite deletes the write-ahead log of an empty file.
        if (self.run_dir / DUCKDB_FILE).exists() and not (self.path.is_file() and self.path.stat().st_size):
            raise InputError(f"{run_dir}: {JOURNAL_FILE} is missing or empty, so the run cannot resume; restore it")
        with self._lock_database():
            self._db = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            check_format_version(self.path, version or FORMAT_VERSION, FORMAT_VERSION)
            if not (version or create or allow_empty):
                raise InputError(f"{run_dir}: the run has recorded nothing yet")
            if create:
                self._migrate(version)
            else:
                self._db.executescript(self._define_missing_tables("TEMP TABLE"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def get[R: LedgerRow](self, row_type: type[R], key: str) -> R | None:
        rows = self._execute(f"SELECT body FROM {row_type.table} WHERE key = ?", (key,))
        return row_type.model_validate_json(rows[0][0]) if rows else None

    def rows[R: LedgerRow](self, row_type: type[R], **filters: str | int | None) -> list[R]:
        """Return the rows whose columns equal `filters`, in insertion order."""
        return list(self.scan(row_type, 0, **filters))

    def scan[R: LedgerRow](self, row_type: type[R], after: int = 0, /, **filters: str | int | None) -> Iterator[R]:
        """Yield the matching rows whose position is greater than `after`. Positions start at 1."""
        if unknown := filters.keys() - row_type.model_fields.keys():
            raise TypeError(f"{row_type.table} has no column {min(unknown)}")
        while page := self.read_json_rows(row_type, after, SCAN_PAGE_SIZE, **filters):
            yield from (row_type.model_validate_json(body) for _, body in page)
            after = page[-1][0]

    def read_json_rows(self, row_type: type[LedgerRow], after: int, limit: int, /, **filters: object) -> list[Any]:
        """Return a (position, JSON text) tuple for each of up to `limit` matching rows."""
        conditions = "".join(f" AND ifnull(json_extract(body, '$.{column}'), ?) IS ?" for column in filters)
        defaults = get_column_defaults(row_type)
        values = [value for column in filters for value in (defaults.get(column), filters[column])]
        sql = f"SELECT position, body FROM {row_type.table} WHERE position > ?{conditions} ORDER BY position LIMIT ?"
        return self._execute(sql, (after, *values, limit))

    def count(self, row_type: type[LedgerRow]) -> int:
        return int(self._execute(f"SELECT coalesce(max(position), 0) FROM {row_type.table}")[0][0])

    def get_total_charges(self) -> float:
        """Return the USD spent. A call that never ended counts at its upper bound."""
        with self._lock:
            last_position, total = self._charge_total
            sql = "SELECT max(position), total(json_extract(body, '$.usd')) FROM charges WHERE position > ?"
            [(last, added_usd)] = self._execute(sql, (last_position,))
            self._charge_total = (last or last_position, total + added_usd)
            return self._charge_total[1]

    def get_origin(self) -> tuple[str, float]:
        """Return the run's unique ID, which survives a move of its directory, and its start as Unix time."""
        [(name, started)] = self._execute("SELECT name, began FROM origin")
        return name, started

    def _migrate(self, version: int) -> None:
        # NORMAL hands each commit to the operating system, and waits for the disk only at a checkpoint.
        self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 10000")
        tables = self._define_missing_tables("TABLE")
        if not version:
            tables += f"CREATE TABLE origin AS SELECT '{uuid.uuid4().hex}' AS name, {time.time()} AS began;"
        if tables or version < FORMAT_VERSION:
            transaction = f"BEGIN; {tables} PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
            self._db.executescript(f"PRAGMA journal_mode = WAL; {transaction}")

    def _define_missing_tables(self, table_type: str) -> str:
        """Return the SQL that creates the tables that a new or older journal lacks."""
        existing = {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}
        columns = "position INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, body TEXT NOT NULL"
        missing = [row_type.table for row_type in ROW_TYPES if row_type.table not in existing]
        return "".join(f"CREATE {table_type} {table} ({columns});" for table in missing)

    def _execute(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._lock_database():
            return self._db.execute(sql, parameters).fetchall()

    @contextmanager
    def _lock_database(self) -> Iterator[None]:
        """Hold the connection's lock, and convert SQLite errors to InputError or InfrastructureError."""
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise InputError(f"{self.path}: damaged, or not a ledger's journal ({error})") from error
            advice = "Check the disk's free space; all earlier rows are kept"
            raise InfrastructureError(f"{self.path}: {error}. {advice}") from error
