import contextlib
import socket
import tempfile

import pytest

from rsi.core.errors import InputError
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from tests.support.docker_engine import get_base_image


def get_selected_backend(trusted=False, **settings):
    with contextlib.closing(open_sandbox(SandboxSettings(**settings), trusted)) as sandbox:
        return sandbox.name


@pytest.fixture
def no_engine(monkeypatch):
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{directory}/engine")
        yield f"{directory}/engine"


def test_open_sandbox_prefers_docker():
    assert get_selected_backend(image=get_base_image()) == "docker"


def test_open_sandbox_skips_engine_without_image(get_driver):
    get_driver("docker"), get_driver("bubblewrap")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        assert get_selected_backend(image=f"127.0.0.1:{refusing.getsockname()[1]}/python") == "bubblewrap"


def test_open_sandbox_skips_unresponsive_engine(get_driver, no_engine, monkeypatch):
    get_driver("bubblewrap")
    monkeypatch.setattr("rsi.sandbox.docker.backend.CONNECT_TIMEOUT", 0.2)
    with socket.create_server(no_engine, family=socket.AF_UNIX):
        assert get_selected_backend() == "bubblewrap"


@pytest.mark.parametrize("backend", ["auto", "docker", "bubblewrap", "process"])
def test_open_sandbox_rejects_untrusted_code_without_isolation(no_engine, monkeypatch, tmp_path, backend):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="apt-get install bubblewrap"):
        get_selected_backend(backend=backend)


def test_open_sandbox_uses_processes_for_trusted_code_without_isolation(no_engine, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert get_selected_backend(trusted=True) == "process"
    with pytest.raises(InputError):
        get_selected_backend(trusted=True, backend="docker")
