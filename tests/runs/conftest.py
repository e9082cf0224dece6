import json
import shutil

import pytest
from filelock import FileLock

from tests.support.cli import run_rsi
from tests.support.searches import create_search_overrides


@pytest.fixture(scope="session")
def small_search(isolated, tmp_path_factory, worker_id):
    """The overrides of a small search that releases its winner, and the directory of an uninterrupted run of it."""
    base = tmp_path_factory.getbasetemp()
    directory = (base if worker_id == "master" else base.parent) / "small-search"
    with FileLock(f"{directory}.lock"):
        if not (directory / "overrides.json").exists():
            directory.mkdir(exist_ok=True)
            overrides = create_search_overrides(directory)
            result = run_rsi("search", *overrides, f"run_dir={directory / 'run'}")
            assert result.status == 0, result.err
            (directory / "overrides.json").write_text(json.dumps(overrides))
    return json.loads((directory / "overrides.json").read_text()), directory / "run"


@pytest.fixture
def finished_run(small_search, tmp_path):
    """A copy of that run, which a test may change."""
    return shutil.copytree(small_search[1], tmp_path / "finished")
