"""The imports and pytest session that the server loads once for all jobs."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import TYPE_CHECKING

from . import bytecode, pytest_session, runner

if TYPE_CHECKING:
    from .messages import Request, Setup

# NumPy is the one requirement that is loaded ahead: it is slow to import, and starts no thread and draws no seed.
PRELOADS = "bisect copy dataclasses decimal fractions heapq math random string typing unittest pytest coverage numpy"
SUPPORTED_PYTEST_VERSIONS = ("9.0.", "9.1.", "9.2.")  # any other version starts a session for each job


class PreloadedInterpreter:
    def __init__(self, setup: Setup) -> None:
        for name in PRELOADS.split() if setup["preload"] else ():
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        self._session = None
        arguments = setup["session_arguments"]
        if arguments and getattr(sys.modules.get("pytest"), "__version__", "").startswith(SUPPORTED_PYTEST_VERSIONS):
            self._session = pytest_session.PreloadedPytestSession(setup["root"] + setup["workdir"], arguments)
        loaded = {name.partition(".")[0] for name in sys.modules} | {"sitecustomize", "usercustomize"}
        self._loaded_names = loaded | {f"{name}.py" for name in loaded}

    def compile_missing(self, request: Request) -> list[bytes]:
        return bytecode.compile_missing(request, self._session.rewrite_test if self._session else None)

    def can_run_job(self, request: Request) -> bool:
        """Return whether a new interpreter for `request` would have the same options and modules as this one."""
        if any(name.startswith("PYTHON") and name != "PYTHONPATH" for name in request["variables"]):
            return False
        directories = _get_search_path()
        if self._session:
            directories += (request["command"]["arguments"] or [])[-1:]
        return all(self._loaded_names.isdisjoint(os.listdir(path)) for path in directories if os.path.isdir(path))

    def run_job(self, request: Request) -> int:
        sys.path[:0] = _get_search_path()
        bytecode.install_import_hook(request)
        if not self._session:
            return runner.run_command(request["command"])
        self._session.attach_job(request)
        return runner.run_command(request["command"], self._session.run_tests)


def _get_search_path() -> list[str]:
    return [os.path.abspath(path) for path in os.environ["PYTHONPATH"].split(":")]
