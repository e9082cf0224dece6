"""The per-user directories that persist between runs."""

import os
from pathlib import Path

import platformdirs


def get_data_directory() -> Path:
    """Return the directory of irreplaceable data: the register of used tasks and the MLflow store."""
    return Path(os.environ.get("RSI_HOME") or platformdirs.user_data_dir("rsi")).resolve()


def get_cache_directory() -> Path:
    """Return the directory of reproducible data: environments and the built-in tasks."""
    return Path(os.environ.get("RSI_CACHE") or platformdirs.user_cache_dir("rsi")).resolve()
