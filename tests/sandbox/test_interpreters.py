"""An environment runs on the Python and Node.js versions that it names."""

import contextlib
import subprocess
import uuid

import pytest
from pydantic import ValidationError

from rsi.core.errors import EnvironmentSetupError
from rsi.environments.dependencies import get_default_python
from rsi.sandbox import toolchains
from rsi.sandbox.directories import write_files
from rsi.sandbox.docker import dockerfile
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.interpreters import find_interpreter
from rsi.sandbox.protocol import Environment, SandboxJob, ShellCommand
from rsi.sandbox.settings import DEFAULT_IMAGE, HOST_PYTHON
from rsi.tasks.formats.file_layouts import build_image_layout
from rsi.tasks.formats.harbor_writer import write_task
from rsi.tasks.load import load_tasks
from rsi.tasks.view import TaskView
from tests.support.docker_engine import get_base_image
from tests.support.sample_tasks import create_clamp_task


def get_dockerfile(base, **fields):
    return build_image_layout(TaskView(instruction="", environment=Environment(**fields)), base)["Dockerfile"]


@contextlib.contextmanager
def build_image(name, directory):
    subprocess.run(["docker", "build", "-q", "--network", "none", "-t", name, directory], check=True)
    try:
        yield
    finally:
        subprocess.run(["docker", "rmi", name], check=False)


@pytest.mark.parametrize("version", ["3.11", "3.14", "3.15"])
def test_bubblewrap_run_uses_the_named_python_in_a_warm_session(get_driver, version):
    try:
        find_interpreter(version)
    except EnvironmentSetupError as error:
        pytest.skip(str(error))
    suite = f"""
import sys, sysconfig
def test_version(): assert sysconfig.get_python_version() == {version!r}
def test_warm(): assert "test_rsi_warm_up" not in sys.modules and "_rsi.pytest_session" in sys.modules
def test_fails(): assert [1] == [2]
"""
    result = get_driver("bubblewrap").run_pytest(suite, environment=Environment(python=version))
    assert [check.passed for check in result.checks.values()] == [True, True, False], result.output


def test_prepare_names_a_missing_python(isolated_worker_driver):
    with pytest.raises(EnvironmentSetupError, match=r"it needs Python 3\.99"):
        isolated_worker_driver.sandbox.prepare(Environment(python="3.99"))


def test_docker_run_selects_the_base_image_by_python_version(get_driver, tmp_path):
    version, repository = get_default_python(get_driver("docker").sandbox), f"rsi-test-{uuid.uuid4().hex}"
    write_files(tmp_path, {"Dockerfile": f"FROM {get_base_image()}"})
    settings = SandboxSettings(backend="docker", image=repository + ":{python}")
    job = SandboxJob(environment=Environment(python=version), command=ShellCommand(command="python3 --version"))
    with build_image(f"{repository}:{version}", tmp_path), contextlib.closing(open_sandbox(settings)) as sandbox:
        assert sandbox.run(job).output.startswith(f"Python {version}.")


@pytest.mark.parametrize("version", ["3.9", "3", "3.14.1", "3.14\n", "--help"])
def test_environment_rejects_an_unsupported_python_version(version):
    with pytest.raises(ValidationError):
        Environment(python=version)


def test_write_task_keeps_the_python_version(tmp_path):
    task = create_clamp_task()
    task = task.replace(view=task.view.model_copy(update={"environment": Environment(python="3.12")}))
    write_task(task, tmp_path / "task", DEFAULT_IMAGE)
    assert (tmp_path / "task/environment/Dockerfile").read_text().startswith("FROM python:3.12-slim-trixie\n")
    assert load_tasks(tmp_path).tasks[0].digest == task.digest != create_clamp_task().digest


def test_image_layout_defaults_to_the_host_python_and_node_26():
    text = get_dockerfile(DEFAULT_IMAGE, tools=("node", "cc"))
    assert text.startswith(f"FROM python:{HOST_PYTHON}-slim-trixie\n")
    assert "COPY --from=node:26-" in text and '"cc", "gcc"]' in text


def test_image_layout_fails_the_build_on_a_base_with_another_python(tmp_path):
    write_files(tmp_path, {"Dockerfile": get_dockerfile(get_base_image(), python="3.99")})
    result = subprocess.run(
        ["docker", "build", "--force-rm", "--network", "none", tmp_path], capture_output=True, text=True
    )
    assert result.returncode and "it needs Python 3.99" in result.stdout + result.stderr


def test_docker_run_takes_node_from_the_node_image(create_driver, tmp_path, monkeypatch):
    text = f"FROM {get_base_image()}\nCOPY node /usr/local/bin/\nRUN chmod +x /usr/local/bin/node"
    write_files(tmp_path, {"Dockerfile": text, "node": "#!/bin/sh\necho from the node image"})
    monkeypatch.setattr(dockerfile, "NODE_IMAGE", "rsi-test-node:1")
    with build_image(dockerfile.NODE_IMAGE, tmp_path):
        assert create_driver("docker", Environment(tools=("node",))).run_shell("node").output == "from the node image\n"


def test_find_toolchain_rejects_an_older_node(tmp_path, monkeypatch):
    node = tmp_path / "node"
    node.write_text('#!/bin/sh\ncase $2 in *execPath) echo "$0";; *.node) echo 22.1.0;; *) echo v22.1.0;; esac')
    node.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EnvironmentSetupError, match=r"Node\.js 26 or later.*v22\.1\.0"):
        toolchains.find_toolchain.__wrapped__("node")
