import pytest

from rsi.core.errors import InfrastructureError
from rsi.mining.download import download_sdist
from rsi.sandbox.pip_jobs import get_host_pip_variables


@pytest.fixture(autouse=True)
def configure_pip(tmp_path, monkeypatch):
    monkeypatch.setenv("RSI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path / 'missing'} {tmp_path}")
    get_host_pip_variables.cache_clear()
    yield
    get_host_pip_variables.cache_clear()


def test_download_sdist_caches_the_requested_version_from_find_links(tmp_path):
    for name in ("shop-1.0.tar.gz", "shop-2.0.tar.gz", "shop-1.0-py3-none-any.whl"):
        (tmp_path / name).write_text(name)
    archive = download_sdist("shop", "1.0")
    (tmp_path / "shop-1.0.tar.gz").unlink()
    assert download_sdist("shop", "1.0") == archive
    assert archive.read_text() == "shop-1.0.tar.gz"


def test_download_sdist_names_a_missing_release():
    with pytest.raises(InfrastructureError, match=r"cannot download inflection 0\.6\.1: .*no such source"):
        download_sdist("inflection", "0.6.1")
