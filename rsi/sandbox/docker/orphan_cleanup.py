"""Removes a sandbox's containers if its owner dies. The engine would keep them running for ever."""

import contextlib
import subprocess
import sys
import time
from typing import Any

OWNER_LABEL = "rsi.owner"


def start_cleanup_process(owner: str) -> subprocess.Popen[bytes]:
    devnull = subprocess.DEVNULL
    command = [sys.executable, "-P", __file__, owner]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=devnull, stderr=devnull, start_new_session=True)


def remove_owned_containers(api: Any, owner: str) -> None:
    """Remove the containers of `owner`, ignoring engine errors, which the SDK raises as OSError."""
    with contextlib.suppress(OSError):
        for _ in range(100):  # one that the engine is already removing stays listed for a moment
            containers = api.containers(all=True, filters={"label": f"{OWNER_LABEL}={owner}"})
            if not containers:
                return
            for container in containers:
                remove_container(api, container["Id"])
            time.sleep(0.05)


def remove_container(api: Any, container: str) -> None:
    with contextlib.suppress(OSError):
        api.remove_container(container, force=True, v=True)


if __name__ == "__main__":
    sys.stdin.read()
    import docker

    for _ in range(2):  # the engine may have been in the middle of creating one
        remove_owned_containers(docker.from_env().api, sys.argv[1])
        time.sleep(1)
