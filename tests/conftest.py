import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from rsi.core.errors import InputError
from tests.support.docker_engine import skip_unless_ci

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data in ../shared/data is absent")
    return directory


@pytest.fixture(autouse=True)
def isolate_user_state(tmp_path_factory, monkeypatch):
    """No test may spend the user's money or validation tasks, or write to their dashboard."""
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_AUTH_TOKEN"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RSI_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("RSI_ALLOW_DEPRECATED_MODELS", "1")  # results must not depend on the date


@pytest.fixture(scope="session")
def sandbox():
    """Bubblewrap where it works, else plain processes, which are enough for programs that the tests wrote."""
    from rsi.sandbox.factory import SandboxSettings, open_sandbox

    try:
        instance = open_sandbox(SandboxSettings(backend="bubblewrap"))
    except InputError:
        instance = open_sandbox(SandboxSettings(backend="process"), trusted=True)
    yield instance
    instance.close()


@pytest.fixture(scope="session")
def isolated(sandbox):
    """For programs that strangers wrote."""
    if sandbox.name == "process":
        skip_unless_ci("needs a real sandbox")
    return sandbox
