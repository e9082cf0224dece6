import os

import pytest

from rsi.core.errors import InputError
from rsi.scoring import suite_io
from rsi.scoring.suite_io import read_suite, write_suite
from rsi.tasks.suite import Suite
from tests.support.clamp_task import CORRECT_SUITE


@pytest.fixture
def suite_directory(tmp_path):
    return write_suite(tmp_path, "demo/clamp", CORRECT_SUITE)


def test_write_suite_round_trips_and_replaces_previous_suite(tmp_path, suite_directory):
    assert suite_directory == tmp_path / "demo__clamp" / "agent-tests"
    assert read_suite(tmp_path, "demo/clamp") == CORRECT_SUITE
    other = Suite.from_files({"deep/test_other.py": "", "rows.csv": "\ufeffa\r\n"})
    write_suite(tmp_path, "demo/clamp", other)
    assert read_suite(tmp_path, "demo/clamp") == other
    assert read_suite(tmp_path, "demo/absent") is None


def test_read_suite_normalizes_entry_script_and_ignores_artifacts(tmp_path, suite_directory):
    entry = suite_directory / "run-tests.sh"
    entry.write_bytes(b"\xef\xbb\xbf" + entry.read_bytes().replace(b"\n", b"\r\n"))
    for name in ("__pycache__/test_clamp.pyc", ".pytest_cache/v/lastfailed", ".DS_Store", "._test_clamp.py"):
        (suite_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (suite_directory / name).write_bytes(b"\xff\x00")
    assert read_suite(tmp_path, "demo/clamp") == CORRECT_SUITE


@pytest.mark.parametrize("name", ["test_clamp.py", "clamp_test.py"])
def test_read_suite_adds_standard_entry_to_pytest_files(tmp_path, suite_directory, name):
    (suite_directory / "test_clamp.py").rename(suite_directory / name)
    (suite_directory / "run-tests.sh").unlink()
    assert read_suite(tmp_path, "demo/clamp").has_standard_entry


def test_read_suite_follows_internal_symlink(tmp_path, suite_directory):
    (suite_directory / "test_again.py").symlink_to("test_clamp.py")
    assert read_suite(tmp_path, "demo/clamp").files["test_again.py"] == CORRECT_SUITE.files["test_clamp.py"]


@pytest.mark.parametrize(
    ("create_file", "cause"),
    [
        (lambda path: path.symlink_to("../../verifier.py"), "link"),
        (lambda path: path.symlink_to("../.."), "link"),
        (lambda path: path.symlink_to(path.name), "link"),
        (os.mkfifo, "neither a file"),
        (lambda path: path.write_text("assert True", encoding="utf-16"), "UTF-8"),
    ],
)
def test_read_suite_names_unreadable_file(tmp_path, suite_directory, create_file, cause):
    (tmp_path / "verifier.py").write_text("hidden")
    create_file(suite_directory / "odd")
    with pytest.raises(InputError, match=f"agent-tests/odd: .*{cause}"):
        read_suite(tmp_path, "demo/clamp")


def test_read_suite_rejects_symlinked_suite_directory(tmp_path, suite_directory):
    suite_directory.symlink_to(suite_directory.rename(tmp_path / "elsewhere"))
    with pytest.raises(InputError, match="is a link"):
        read_suite(tmp_path, "demo/clamp")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_FILES"])
def test_read_suite_enforces_size_limits(tmp_path, suite_directory, monkeypatch, limit):
    monkeypatch.setattr(suite_io, limit, 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_suite(tmp_path, "demo/clamp")


def test_write_suite_rejects_path_traversal_in_task_id(tmp_path):
    with pytest.raises(InputError, match="not a valid directory name"):
        write_suite(tmp_path, "..", CORRECT_SUITE)
