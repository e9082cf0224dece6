import pytest

from rsi.core.files import write_atomically


def test_write_atomically_keeps_the_old_file_when_the_block_raises(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="disk full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("disk full")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("overwrite", "expected"), [(True, "second"), (False, "first")])
def test_write_atomically_replaces_a_whole_directory_only_with_overwrite(tmp_path, overwrite, expected):
    path = tmp_path / "parent" / "directory"
    for name in ("first", "second"):
        with write_atomically(path, directory=True, overwrite=overwrite) as temporary_path:
            (temporary_path / name).touch()
    assert list(path.parent.rglob("*")) == [path, path / expected]
