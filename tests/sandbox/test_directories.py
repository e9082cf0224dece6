import os

import pytest

from rsi.core.errors import InputError
from rsi.sandbox.directories import read_files, snapshot_directory, write_files

FILES = {"a.txt": "é\n", "deep/b.txt": ""}


def test_read_files_omits_caches(tmp_path):
    write_files(tmp_path, FILES | {"__pycache__/a.pyc": "x"})
    assert read_files(tmp_path) == FILES


def test_read_files_strips_bom_and_crlf(tmp_path):
    (tmp_path / "run-tests.sh").write_bytes(b"\xef\xbb\xbftrue\r\n")
    assert read_files(tmp_path) == {"run-tests.sh": "true\n"}


def test_snapshot_directory_digests_content_and_mode(tmp_path):
    for name in "ab":
        write_files(tmp_path / name, FILES)
    assert snapshot_directory(tmp_path / "a").digest == snapshot_directory(tmp_path / "b").digest
    (tmp_path / "b/a.txt").chmod(0o755)
    assert snapshot_directory(tmp_path / "a").digest != snapshot_directory(tmp_path / "b").digest


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "link/escaped", "link"])
def test_write_files_rejects_paths_outside_directory(tmp_path, name):
    (tmp_path / "inside").mkdir()
    (tmp_path / "inside/link").symlink_to(tmp_path)
    with pytest.raises(InputError):
        write_files(tmp_path / "inside", {"first": "x", name: "x"})
    assert sorted(path.name for path in (*tmp_path.iterdir(), *tmp_path.glob("inside/*"))) == ["inside", "link"]


def test_snapshot_directory_and_read_files_do_not_follow_symlinks(tmp_path):
    write_files(tmp_path, {"private": "one", "inside/a": ""})
    (tmp_path / "inside/link").symlink_to(tmp_path / "private")
    before = snapshot_directory(tmp_path / "inside")
    (tmp_path / "private").write_text("two")
    assert snapshot_directory(tmp_path / "inside") == before
    with pytest.raises(InputError, match="link"):
        read_files(tmp_path / "inside")


@pytest.mark.parametrize("read", [snapshot_directory, read_files])
def test_snapshot_directory_and_read_files_name_pipe_or_missing_directory(tmp_path, read):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        read(tmp_path)
    with pytest.raises(InputError, match="absent"):
        read(tmp_path / "absent")
