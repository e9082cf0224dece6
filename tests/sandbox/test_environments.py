"""Building environments: requirements, tools, Dockerfiles and services."""

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from docker.errors import APIError, DockerException, ImageNotFound

from rsi.core.errors import EnvironmentSetupError, InfrastructureError
from rsi.sandbox import local, pip_jobs
from rsi.sandbox.directories import snapshot_directory, write_files
from rsi.sandbox.docker import backend, images
from rsi.sandbox.protocol import Environment, ImageBuild, Script, Service
from rsi.sandbox.settings import SandboxSettings
from tests.support.docker_engine import get_base_image

BACKEND = """
import os
def prepare_metadata_for_build_wheel(directory, config_settings=None):
    assert not os.path.exists({private!r}) and "ANTHROPIC_API_KEY" not in os.environ
    os.mkdir(directory + "/made-1.dist-info")
    with open(directory + "/made-1.dist-info/METADATA", "w") as file:
        file.write("Metadata-Version: 2.1\\nName: made\\nVersion: 1\\nProvides-Extra: more\\n")
        file.write("Requires-Dist: iniconfig==2.0.0\\nRequires-Dist: six==1.16.0; extra == 'more'\\n")
    return "made-1.dist-info"
"""
PROGRAMS = {
    "node": ("a.js", "console.log(42)", "node a.js"),
    "g++": ("a.cpp", '#include <cstdio>\nint main() { puts("42"); }', "g++ a.cpp && ./a.out"),
    "java": ("A.java", "class A { public static void main(String[] a) { System.out.println(42); } }", "java A.java"),
    "rustc": ("a.rs", 'fn main() { println!("42"); }', "rustc a.rs && ./a"),
}


def test_resolve_builds_project_inside_sandbox(isolated_worker_driver, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    pyproject = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write_files(tmp_path, {"pyproject.toml": pyproject, "backend.py": BACKEND.format(private=__file__)})
    assert isolated_worker_driver.sandbox.resolve(snapshot_directory(tmp_path), ["more"]) == (
        "iniconfig==2.0.0",
        "six==1.16.0",
    )


def test_run_shares_environment_built_concurrently(create_driver, tmp_path, monkeypatch):
    monkeypatch.setenv("RSI_CACHE", str(tmp_path))
    drivers = [create_driver("bubblewrap", Environment(requirements=("six==1.16.0",))) for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        results = threads.map(lambda driver: driver.run_python("import six; print(six.__version__)"), drivers)
    assert [result.output for result in results] == ["1.16.0\n"] * 2
    assert len(list(tmp_path.glob("environments/*.txt"))) == 1


def test_run_online_quotes_pip_path(get_driver, tmp_path, monkeypatch):
    pip = tmp_path / "José's projects" / "pip"
    write_files(pip, {local.PIP_ENTRY: "print('found==1')"})
    monkeypatch.setattr(local, "find_pip_directory", lambda: pip)
    result = get_driver("process").sandbox._run_online(pip_jobs.create_install_job(Environment()))
    assert pip_jobs.get_output_file(result) == "found==1\n"


def create_empty_client():
    return Mock(**{"images.get.side_effect": ImageNotFound("none")})


def create_api_error(status):
    return APIError("", response=SimpleNamespace(status_code=status), explanation="why")


@pytest.mark.parametrize(
    ("pull_result", "error_type"),
    [
        ([{"status": "Downloading"}, {"error": "unexpected EOF"}], InfrastructureError),
        (create_api_error(429), InfrastructureError),
        (DockerException("Credentials store error"), InfrastructureError),
        (create_api_error(404), EnvironmentSetupError),
        ([{"error": "no matching manifest for linux/amd64"}], EnvironmentSetupError),
    ],
)
def test_obtain_image_image_raises_setup_error_only_for_missing_image(pull_result, error_type):
    client = create_empty_client()
    client.api.pull.side_effect = [pull_result, pull_result]
    with pytest.raises(error_type):
        images.obtain_image(client, "some/image")


def test_diagnose_docker_reports_broken_credential_helper(monkeypatch):
    client = create_empty_client()
    client.images.get_registry_data.side_effect = DockerException("Credentials store error")
    monkeypatch.setattr("docker.from_env", lambda **_: client)
    assert "cannot get the image" in backend.diagnose_docker(SandboxSettings())


def test_prepare_raises_setup_error_for_invalid_requirement(get_driver):
    with pytest.raises(EnvironmentSetupError, match="not a requirement!"):
        get_driver("bubblewrap").sandbox.prepare(Environment(requirements=("not a requirement!",)))


def test_classify_pip_failure_returns_infrastructure_error_for_network_failure():
    error = pip_jobs.classify_pip_failure("pip", "Retrying (Retry(total=0)) https://name:word@index.invalid/simple")
    assert isinstance(error, InfrastructureError) and "word" not in str(error)


@pytest.mark.parametrize("tool", PROGRAMS)
def test_bubblewrap_run_uses_host_toolchain(isolated, get_driver, tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    name, source, command = PROGRAMS[tool]
    result = get_driver("bubblewrap").run_shell(command, environment=Environment(tools=(tool,)), changes={name: source})
    assert result.output == "42\n"


@pytest.mark.parametrize(
    ("environment", "reason"), [(Environment(tools=("absent",)), "absent"), (Environment(image="any"), "docker")]
)
def test_bubblewrap_prepare_names_missing_tool_or_backend(get_driver, environment, reason):
    with pytest.raises(EnvironmentSetupError, match=reason):
        get_driver("bubblewrap").sandbox.prepare(environment)


def create_environment(path, steps, **options):
    write_files(path, {"Dockerfile": f"FROM {get_base_image()}\n{steps}\n", "data": "copied\n"})
    return Environment(image=ImageBuild(context=snapshot_directory(path), **options), workdir="/srv")


def test_run_reuses_built_image_and_script_changes(get_driver, create_driver, tmp_path):
    steps = """ARG WORD
COPY data /srv/
RUN rm /usr/bin/python*; echo $WORD >> /srv/data; cat /proc/sys/kernel/random/uuid > /id
RUN echo 'export A=b' > ~/.bashrc"""
    environment = create_environment(tmp_path, steps, args={"WORD": "given"})
    script = Script(text="echo outside > /etc/made")
    command = "cat data /etc/made; echo $A; command -v python3; cat /id; rm /id"
    first = get_driver("image").run_shell(command, environment=environment, script=script)
    assert first.output.startswith("copied\ngiven\noutside\nb\n") and len(first.output.splitlines()) == 5
    assert create_driver("docker", environment).run_shell(command, script=script) == first


@pytest.mark.parametrize(("steps", "reason"), [("RUN echo because; false", "because"), ("RUN rm /bin/bash", "bash")])
def test_prepare_raises_setup_error_for_broken_image(get_driver, tmp_path, steps, reason):
    with pytest.raises(EnvironmentSetupError, match=reason):
        get_driver("image").sandbox.prepare(create_environment(tmp_path, steps))


def test_prepare_rejects_dockerfile_outside_context(get_driver, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {get_base_image()}")
    with pytest.raises(EnvironmentSetupError, match="not a file inside"):
        get_driver("image").sandbox.prepare(create_environment(tmp_path / "task", "", dockerfile="../Dockerfile"))


def test_run_starts_named_service_for_each_job(get_driver):
    token = uuid.uuid4().hex
    serve = """
import itertools, os, socket
server = socket.create_server(("", 7000))
for count in itertools.count():
    server.accept()[0].sendall(f"{os.environ['WORD']} {count}\\n".encode())
"""
    service = Service(name="store", image=get_base_image(), command=("python3", "-c", serve), variables={"WORD": token})
    environment = Environment(image=get_base_image(), services=(service,))
    for _ in range(2):
        assert (
            get_driver("image").run_shell("head -1 < /dev/tcp/store/7000", environment=environment).output
            == f"{token} 0\n"
        )


@pytest.mark.parametrize(
    ("requirement", "adds_pytest"),
    [("PyTest<9", False), ("pytest; os_name == 'posix'", False), ("pytest-cov", True), ("./wheel.whl", True)],
)
def test_create_install_job_adds_pytest_unless_required(requirement, adds_pytest):
    command = pip_jobs.create_install_job(Environment(requirements=(requirement,))).command.command
    assert (pip_jobs.BASE_REQUIREMENTS[0] in command) == adds_pytest
