"""The private engine that `.ci/sandboxes` starts. Tests never look for another."""

import contextlib
import os
import socket
import threading

import pytest


def skip_unless_ci(reason):
    """CI installs every sandbox, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def get_base_image():
    """Return the name of an image with bash and Python; skip the test if no test engine is configured."""
    if not (os.environ.get("DOCKER_HOST", "").startswith("unix://") and os.environ.get("RSI_SANDBOX_IMAGE")):
        skip_unless_ci("needs a Docker engine: run `. .ci/sandboxes DIRECTORY` first")
    return os.environ["RSI_SANDBOX_IMAGE"]


def list_owned_containers(owner):
    import docker

    with contextlib.closing(docker.APIClient(os.environ["DOCKER_HOST"])) as api:
        return api.containers(all=True, filters={"label": f"rsi.owner={owner}"})


class EngineRelay:
    """A proxy for the engine's socket. `disconnect` simulates an engine failure without affecting other tests."""

    def __init__(self, path):
        self.address = f"unix://{path}"
        self._engine = os.environ["DOCKER_HOST"].removeprefix("unix://")
        self._sockets = [socket.create_server(str(path), family=socket.AF_UNIX)]
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def disconnect(self):
        for endpoint in list(self._sockets):
            with contextlib.suppress(OSError):
                endpoint.shutdown(socket.SHUT_RDWR)
            endpoint.close()

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                client, engine = self._sockets[0].accept()[0], socket.socket(socket.AF_UNIX)
                engine.connect(self._engine)
                self._sockets += [client, engine]
                for endpoints in ((client, engine), (engine, client)):
                    threading.Thread(target=self._forward_data, args=endpoints, daemon=True).start()

    @staticmethod
    def _forward_data(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
