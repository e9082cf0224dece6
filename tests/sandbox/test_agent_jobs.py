"""Installing and running an external agent, with a script as the agent and an echo server as the gateway."""

import contextlib
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rsi.core.errors import InfrastructureError, InputError
from rsi.sandbox.protocol import GATEWAY_PORT, AgentInstallation, SandboxJob, Script, ShellCommand

INSTALLATION = AgentInstallation(
    script=f"""
python3 -m venv --without-pip "$RSI_AGENT_PREFIX"
cat > "$RSI_AGENT_PREFIX/bin/ask" <<END
#!$RSI_AGENT_PREFIX/bin/python -I
import socket, ssl, sys
connection = socket.create_connection(("127.0.0.1", {GATEWAY_PORT}))
connection.sendall(sys.stdin.buffer.read())
connection.shutdown(socket.SHUT_WR)
sys.stdout.buffer.write(connection.makefile("rb").read())
END
chmod +x "$RSI_AGENT_PREFIX/bin/ask"
cd "$RSI_AGENT_PREFIX"/lib/python*/site-packages
mkdir dependency pip tests
touch {{dependency,pip,tests}}/__init__.py
"""
)
INSTALLER_SCRIPT = """
import sys
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.protocol import AgentInstallation, Environment
open_sandbox(SandboxSettings(backend="bubblewrap")).install_agent(AgentInstallation(script=sys.argv[1]), Environment())
"""


@contextlib.contextmanager
def serve_gateway(reply=lambda request: request):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                self.wfile.write(reply(self.rfile.read()))

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "gateway")
        with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield path
            finally:
                server.shutdown()


def run_agent(driver, command, gateway_socket, installation=INSTALLATION, **options):
    job = SandboxJob(environment=driver.environment, command=ShellCommand(command=command), **options)
    return driver.sandbox.run_agent(job, installation, gateway_socket)


def test_run_agent_reaches_only_gateway(isolated_driver, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    (tmp_path / "private").write_text("host text")
    isolated_driver.run_shell("cp $TEST_DIR/verifier.py /tmp", tests={"verifier.py": "hidden"})
    with socket.create_server(("127.0.0.1", 0)) as listener, serve_gateway() as gateway_socket:
        command = f"""
        ask < $TEST_DIR/prompt > reply
        seq 300000 > /tmp/large; for _ in 1 2 3; do ask < /tmp/large | cmp - /tmp/large & done; wait
        find $RSI_AGENT_PREFIX -name pip -o -name ensurepip
        ls -A ~; touch ~/state
        ls -d {tmp_path}/private {gateway_socket} /tmp/verifier.py $TEST_DIR/verifier.py $SOLUTION_DIR/* 2>/dev/null
        env | grep -i -e made-up-key -e ^pip_ -e ^npm_
        (: > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}) 2>/dev/null && echo connected
        touch $RSI_AGENT_PREFIX/state 2>/dev/null && echo writable
        [[ $(command -v python) == $RSI_AGENT_PREFIX/* ]] && echo shadowed
        cat program
        """
        options = {"tests": {"prompt": "hello"}, "script": Script(text="echo initial > program"), "keep_changes": True}
        result = run_agent(isolated_driver, command, gateway_socket, **options)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (result.output, result.changes) == ("initial\n", {"reply": "hello"})
    assert isolated_driver.run_shell("ls -d /home/sandbox/state /opt/rsi/agent/* reply 2>/dev/null").output == ""


def test_run_agent_uses_own_gateway_and_no_worker_slot(isolated_driver):
    barrier = threading.Barrier(2, timeout=100)  # the sandbox has one worker slot

    def run_rollout(name):
        def reply(_):
            barrier.wait()
            return name.encode()

        with serve_gateway(reply) as gateway_socket:
            return run_agent(isolated_driver, "ask < /dev/null", gateway_socket).output

    with ThreadPoolExecutor() as executor:
        assert list(executor.map(run_rollout, ["first", "second"])) == ["first", "second"]


def test_run_agent_refuses_task_whose_package_is_in_installation(get_driver, tmp_path):
    driver = get_driver("bubblewrap")
    assert run_agent(driver, "true", tmp_path, changes={"tests/__init__.py": ""}).exit_code == 0
    with pytest.raises(InputError, match="contains dependency/__init__"):
        run_agent(driver, "true", tmp_path, changes={"src/dependency/__init__.py": ""})


def test_run_agent_times_out_without_installation(get_driver, tmp_path):
    result = run_agent(get_driver("bubblewrap"), "sleep 100", tmp_path / "unused", installation=None, timeout=0.1)
    assert result.ended == "timeout"


def test_run_agent_raises_if_gateway_is_missing(get_driver, tmp_path):
    with pytest.raises(InfrastructureError, match="relay to the gateway"):
        run_agent(get_driver("bubblewrap"), "timeout 5 ask < /dev/null", tmp_path / "missing")


@pytest.mark.parametrize("backend", ["bubblewrap", "docker"])
def test_close_ends_agent_job(create_driver, backend):
    driver = create_driver(backend)

    def close_sandbox(_):
        driver.sandbox.close()
        return b""

    with serve_gateway(close_sandbox) as gateway_socket, pytest.raises(InfrastructureError, match="was closed"):
        run_agent(driver, "ask < /dev/null; sleep 1000", gateway_socket, timeout=1000)


def test_install_agent_runs_script_once(create_driver, tmp_path):
    script = f"cat /proc/sys/kernel/random/uuid >> $RSI_AGENT_PREFIX/id  # {uuid.uuid4()}"

    def read_id(driver):
        return run_agent(driver, "cat $RSI_AGENT_PREFIX/id", tmp_path, AgentInstallation(script=script)).output

    with ThreadPoolExecutor() as executor:
        first, second = executor.map(read_id, [create_driver("bubblewrap"), create_driver("bubblewrap")])
    assert first == second and uuid.UUID(first.strip())


def test_install_agent_discards_interrupted_installation(get_driver, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:  # while it listens, the script blocks
        script = f"""
        echo attempt >> $RSI_AGENT_PREFIX/log  # {uuid.uuid4()}
        read < /dev/tcp/127.0.0.1/{listener.getsockname()[1]} || true
        """
        installation = AgentInstallation(script=script)
        with subprocess.Popen([sys.executable, "-c", INSTALLER_SCRIPT, script]) as installer:
            listener.settimeout(100)
            with listener.accept()[0] as connection:
                installer.kill()
                connection.settimeout(100)
                assert connection.recv(1) == b""  # the script ended with its owner
    result = run_agent(get_driver("bubblewrap"), "cat $RSI_AGENT_PREFIX/log", tmp_path, installation)
    assert result.output == "attempt\n"


@pytest.mark.parametrize("backend", ["bubblewrap", "docker"])
def test_install_agent_raises_script_output(get_driver, backend):
    driver = get_driver(backend)
    with pytest.raises(InputError, match="no such package"):
        driver.sandbox.install_agent(AgentInstallation(script="echo no such package; false; true"), driver.environment)


def test_run_agent_refuses_process_backend(get_driver, tmp_path):
    for installation in (INSTALLATION, None):
        with pytest.raises(InputError, match="cannot isolate an external agent"):
            run_agent(get_driver("process"), "true", tmp_path, installation)
