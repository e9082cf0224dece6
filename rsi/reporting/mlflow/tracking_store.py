"""Resolves and creates MLflow's tracking store. Importing this module does not import MLflow."""

import os
import re
from pathlib import Path

import filelock

from rsi.core.errors import InputError
from rsi.core.files import write_atomically
from rsi.core.git import strip_credentials
from rsi.core.paths import get_data_directory

SQLITE_PREFIX = "sqlite:///"
SERVER_SCHEMES = ("http", "https", "databricks")
DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
# MLflow reads these on import. By default it reports usage, and fetches a list of prices.
OFFLINE_VARIABLES = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def resolve_tracking_uri(tracking_uri: str | None = None) -> str:
    """Return `tracking_uri`, else MLFLOW_TRACKING_URI, else a SQLite file in the user's data directory."""
    default_uri = f"{SQLITE_PREFIX}{get_data_directory() / 'mlflow' / 'mlflow.db'}"
    uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or default_uri
    name = ("the MLflow address " if tracking_uri else "MLFLOW_TRACKING_URI=") + strip_credentials(uri)
    advice = "Use sqlite:///FILE or a server's http(s):// address, or leave it unset"
    if uri.startswith("file:") or (":" not in uri and uri != "databricks"):
        raise InputError(f"{name} is a `file:` store, which MLflow no longer supports. {advice}")
    path = get_sqlite_path(uri)
    if _get_scheme(uri) not in SERVER_SCHEMES + DATABASE_SCHEMES or (_get_scheme(uri) == "sqlite" and not path):
        raise InputError(f"{name} is neither a server nor a database. {advice}")
    return f"{SQLITE_PREFIX}{path}" if path else uri


def is_server(uri: str) -> bool:
    return _get_scheme(uri) in SERVER_SCHEMES


def get_sqlite_path(uri: str) -> Path | None:
    name = uri.removeprefix(SQLITE_PREFIX)
    return Path(name).expanduser().resolve() if name not in (uri, "", ":memory:") else None


def get_artifact_root(uri: str) -> str | None:
    """Return the artifact URI, or None for a server. For a database, MLflow would default to the working directory."""
    path = get_sqlite_path(uri)
    directory = path.parent if path else get_data_directory() / "mlflow"
    return None if is_server(uri) else (directory / "artifacts").as_uri()


def create_store(uri: str) -> None:
    """Create a missing SQLite store atomically: MLflow cannot open one whose first migration was interrupted."""
    path = get_sqlite_path(uri)
    if not path or path.exists():
        return
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists():
            with write_atomically(path) as new_path:
                SqlAlchemyStore(f"{SQLITE_PREFIX}{new_path}", get_artifact_root(uri)).engine.dispose()  # type: ignore[no-untyped-call]


def _get_scheme(uri: str) -> str:
    return re.split("[:+]", uri)[0]
