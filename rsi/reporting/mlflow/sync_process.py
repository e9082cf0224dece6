"""Keeps MLflow up to date with a run's ledger.

A subprocess (`sync_worker.py`) copies the rows, which isolates the search from MLflow's slow import, logs and errors.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Self

from rsi.core.errors import InfrastructureError
from rsi.core.git import strip_credentials
from rsi.records.reader import LedgerReader
from rsi.records.run_state import RunState
from rsi.reporting.mlflow.tracking_store import OFFLINE_VARIABLES, resolve_tracking_uri

__all__ = ["MlflowSyncProcess", "resolve_tracking_uri", "sync_run"]

# The worker retries on its next pass. MLflow's own retries would wait four minutes for a dead server.
NO_RETRY_VARIABLES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


class MlflowSyncProcess:
    """A context manager that never fails the search. Afterwards, `sync_error` is set if MLflow lacks any rows.

    `__exit__` waits up to `timeout_seconds` for the process to finish. On KeyboardInterrupt it kills it immediately.
    """

    def __init__(self, run_dir: Path, tracking_uri: str | None = None, timeout_seconds: float | None = 60) -> None:
        self.run_dir = Path(run_dir).resolve()
        self.uri = resolve_tracking_uri(tracking_uri)
        self.timeout_seconds = timeout_seconds
        self.sync_error: str | None = None
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rsi.reporting.mlflow.sync_worker", self.run_dir],
                # The URI may hold a password, which any user could read in an argument.
                env=NO_RETRY_VARIABLES | dict(os.environ) | OFFLINE_VARIABLES | {"MLFLOW_TRACKING_URI": self.uri},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
            )
        except OSError as error:
            self._record_error(str(error))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._process:
            return
        with self._process as process:
            try:
                if error_type is None or issubclass(error_type, Exception):
                    output = process.communicate("finish\n", self.timeout_seconds)[0]
                    if process.returncode:
                        self._record_error(output.strip() or f"the mirror ended with status {process.returncode}")
                else:
                    self._record_error("interrupted")
            except subprocess.TimeoutExpired:
                self._record_error(f"it did not finish in {self.timeout_seconds:g} seconds")
            finally:
                process.kill()

    def _record_error(self, cause: str) -> None:
        command = f"rsi mirror {shlex.quote(str(self.run_dir))}"
        message = f"MLflow at {self.uri} is behind ({cause}). Nothing is lost: `{command}` catches up"
        self.sync_error = strip_credentials(message)


def sync_run(run_dir: Path, tracking_uri: str | None = None) -> None:
    """Copy the rows of the run that MLflow lacks. This is idempotent."""
    with LedgerReader(run_dir) as ledger:
        RunState(ledger)  # raises InputError, not InfrastructureError, if `run_dir` holds no run
    with MlflowSyncProcess(run_dir, tracking_uri, timeout_seconds=None) as process:
        pass
    if process.sync_error:
        raise InfrastructureError(process.sync_error)
