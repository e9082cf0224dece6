"""The sync subprocess. It copies rows periodically, and once more after input on stdin. It prints a final error."""

import contextlib
import os
import sys
import threading
from pathlib import Path

import filelock

from rsi.core.git import strip_credentials
from rsi.models.api_keys import redact_secrets
from rsi.records.reader import LedgerReader

SYNC_INTERVAL_SECONDS = 10


def sync_periodically(run_dir: Path, uri: str) -> None:
    """Copy the ledger to MLflow at intervals until stdin has input, then once more."""
    finish = threading.Event()
    threading.Thread(target=_wait_for_finish, args=(finish,), daemon=True).start()
    # The import takes seconds, so the thread that detects a killed search starts first.
    from rsi.reporting.mlflow.sync import MlflowSynchronizer

    synchronizer = MlflowSynchronizer(uri)
    lock = filelock.FileLock(run_dir / "mirror.lock")  # `rsi mirror` may run beside a search
    with LedgerReader(run_dir) as ledger:
        while not finish.is_set():
            with contextlib.suppress(Exception), lock:  # the next pass starts where this one failed
                synchronizer.sync_ledger(ledger, live=True)
            finish.wait(SYNC_INTERVAL_SECONDS)
        with lock:
            synchronizer.sync_ledger(ledger, live=False)


def _wait_for_finish(finish: threading.Event) -> None:
    """Set `finish` when stdin has input; exit the process if stdin closes first."""
    if not os.read(sys.stdin.fileno(), 100):
        os._exit(1)  # the search was killed, and must leave no process behind
    finish.set()


if __name__ == "__main__":
    error_output, sys.stdout = sys.stdout, sys.stderr  # MLflow prints links to its runs
    try:
        sync_periodically(Path(sys.argv[1]), os.environ["MLFLOW_TRACKING_URI"])
    except Exception as error:
        message = strip_credentials(redact_secrets(f"{type(error).__name__}: {error}"))
        print(" ".join(message.split())[:300], file=error_output)
        sys.exit(1)
