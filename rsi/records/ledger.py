"""A run's ledger: every rollout, edit, decision and charge, in chronological order."""

import json
import threading
from pathlib import Path

import duckdb
import filelock
from pydantic_core import PydanticSerializationError

from rsi.core.errors import InfrastructureError, InputError
from rsi.records.duckdb_export import query, sync_to_duckdb
from rsi.records.reader import DUCKDB_FILE, LedgerReader
from rsi.records.schema import ROW_TYPES, LedgerRow

__all__ = ["LedgerWriter", "query", "read_ledger"]


class LedgerWriter(LedgerReader):
    """The only writer of a run's ledger. It updates `ledger.duckdb` every `sync_interval_seconds` and on close."""

    def __init__(self, run_dir: Path, sync_interval_seconds: float = 30) -> None:
        self.sync_error: str | None = None  # why ledger.duckdb lacks rows; the next writer adds them from the journal
        self._interval_seconds = sync_interval_seconds
        self._synced_counts: dict[type[LedgerRow], int] = {}
        self._file_lock = _lock_run_directory(Path(run_dir))
        try:
            super().__init__(run_dir, create=True)
            self._sync()
        except BaseException:
            self._file_lock.release()
            raise
        self._closing = threading.Event()
        self._sync_thread = threading.Thread(target=self._sync_periodically, name="ledger", daemon=True)
        self._sync_thread.start()

    def add(self, *rows: LedgerRow) -> None:
        """Add `rows` in one transaction, which survives a kill once this returns. Existing keys are skipped."""
        values = [(row.table, row.key, _serialize_row(row)) for row in rows]
        with self._lock_database(), self._db:
            if len(values) > 1:
                self._db.execute("BEGIN")
            for table, key, body in values:
                self._db.execute(f"INSERT OR IGNORE INTO {table} VALUES (NULL, ?, ?)", (key, body))

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        try:
            self._sync_thread.join()
            self._sync()
        finally:
            super().close()
            self._file_lock.release()

    def _sync_periodically(self) -> None:
        while not self._closing.wait(self._interval_seconds):
            self._sync()

    def _sync(self) -> None:
        """Copy new journal rows to the DuckDB file; record a failure in `sync_error`."""
        try:
            counts = {row_type: self.count(row_type) for row_type in ROW_TYPES}
            if counts != self._synced_counts:
                # Flush the journal first, so that a power cut cannot leave the copy ahead of the journal.
                self._execute("PRAGMA wal_checkpoint(PASSIVE)")
                sync_to_duckdb(self, counts)
            self._synced_counts, self.sync_error = counts, None
        except (duckdb.Error, OSError, InfrastructureError) as error:
            self.sync_error = f"{self.run_dir / DUCKDB_FILE} is behind, though `rsi sql` sees every row: {error}"


def read_ledger(run_dir: Path) -> LedgerReader:
    """Open the ledger for reading, also during a search. Close it, or use it in a `with` block."""
    return LedgerReader(run_dir)


def _lock_run_directory(run_dir: Path) -> filelock.BaseFileLock:
    """Create and lock `run_dir`. The operating system releases the lock if the process dies."""
    if "?" in str(run_dir.resolve()):
        raise InputError(f"{run_dir}: DuckDB cannot write to a path that has a question mark in it")
    lock = filelock.FileLock(run_dir / "ledger.lock", blocking=False, thread_local=False)
    try:
        run_dir.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"{run_dir}: another search is running in this directory") from error
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{run_dir}: cannot be the run's directory ({error.strerror})") from error
    except OSError as error:
        raise InfrastructureError(f"{run_dir}: {error.strerror}") from error
    return lock


def _serialize_row(row: LedgerRow) -> str:
    try:
        return row.model_dump_json()
    except PydanticSerializationError:  # a model wrote half of a surrogate pair, which UTF-8 cannot hold
        return json.dumps(row.model_dump(), ensure_ascii=False).encode(errors="replace").decode()
