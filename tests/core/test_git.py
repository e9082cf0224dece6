from pathlib import Path

import pytest

from rsi.core.errors import InputError
from rsi.core.git import list_tracked_files, run_git


def test_list_tracked_files_ignores_the_variables_and_monitor_of_a_hook(tmp_path, monkeypatch):
    (tmp_path / "a b.py").touch()
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    run_git(tmp_path, "config", "core.fsmonitor", "touch monitor-ran")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other"))
    assert list_tracked_files(tmp_path) == [Path("a b.py")]
    assert not (tmp_path / "monitor-ran").exists()


def test_run_git_names_the_directory_and_the_cause(tmp_path):
    with pytest.raises(InputError, match="missing: git status: fatal: cannot change to"):
        run_git(tmp_path / "missing", "status")
