import pytest

from rsi.core.errors import InputError
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.protocol import Environment, PytestCommand, PythonCommand, SandboxJob, ShellCommand
from rsi.tasks.suite import PYTEST_ARGUMENTS
from tests.support.docker_engine import get_base_image, skip_unless_ci


class SandboxDriver:
    """A sandbox with small limits and a single worker, so that each job runs on the previous job's worker."""

    def __init__(self, backend, environment=None, workers=1):
        if backend == "docker":
            get_base_image()
        settings = SandboxSettings(backend=backend, workers=workers, memory_mb=256, disk_mb=32, processes=48)
        try:
            self.sandbox = open_sandbox(settings, trusted=True)
        except InputError as error:
            skip_unless_ci(str(error))
        self.environment = environment or Environment()

    def run(self, command, **options):
        return self.sandbox.run(SandboxJob(**{"environment": self.environment, "command": command, **options}))

    def run_shell(self, command, **options):
        return self.run(ShellCommand(command=command), **options)

    def run_python(self, code, **options):
        return self.run(PythonCommand(code=code), **options)

    def run_pytest(self, suite, **options):
        suite = {"test_it.py": suite} if isinstance(suite, str) else suite
        return self.run(PytestCommand(arguments=PYTEST_ARGUMENTS), suite=suite, **options)


@pytest.fixture(scope="session")
def get_driver():
    """Return a function that opens each variant once. "image" is Docker with a custom image."""
    drivers = {}

    def get(variant):
        if variant not in drivers:
            drivers[variant] = (
                SandboxDriver("docker", Environment(image=get_base_image()))
                if variant == "image"
                else SandboxDriver(variant)
            )
        return drivers[variant]

    yield get
    for driver in drivers.values():
        driver.sandbox.close()


@pytest.fixture
def create_driver():
    drivers = []

    def get(*arguments, **options):
        drivers.append(SandboxDriver(*arguments, **options))
        return drivers[-1]

    yield get
    for driver in drivers:
        driver.sandbox.close()


@pytest.fixture(params=["process", "bubblewrap", "docker", "image"])
def driver(request, get_driver):
    return get_driver(request.param)


@pytest.fixture(params=["process", "bubblewrap", "docker"])
def worker_driver(request, get_driver):
    return get_driver(request.param)


@pytest.fixture(params=["bubblewrap", "docker", "image"])
def isolated_driver(request, get_driver):
    return get_driver(request.param)


@pytest.fixture(params=["bubblewrap", "docker"])
def isolated_worker_driver(request, get_driver):
    return get_driver(request.param)
