import pytest

from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.tasks.formats import task_directories
from tests.support.docker_engine import get_base_image


@pytest.fixture(autouse=True)
def temporary_task_cache(tmp_path_factory, monkeypatch):
    """Keep copies of test tasks out of the user's cache, which the sandbox still uses for environments."""
    monkeypatch.setattr(task_directories, "get_cache_directory", lambda: tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture
def docker_sandbox():
    sandbox = open_sandbox(SandboxSettings(backend="docker", image=get_base_image()))
    yield sandbox
    sandbox.close()
