"""Finding the installed Python interpreter that an environment names."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rsi.core.errors import EnvironmentSetupError
from rsi.sandbox.settings import HOST_PYTHON

_DESCRIBE_SCRIPT = "import json, sys; print(json.dumps([sys._base_executable, sys.base_prefix, sys.version]))"


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefix: Path
    version: str  # sys.version


@cache
def find_interpreter(version: str | None) -> Interpreter:
    """Return the base interpreter for a major.minor `version`, or the host's for None. Nothing is downloaded."""
    executable = sys.executable if version in (None, HOST_PYTHON) else _find_executable(f"{version}")
    description = subprocess.check_output([executable, "-I", "-c", _DESCRIBE_SCRIPT], start_new_session=True)
    base_executable, prefix, full_version = json.loads(description)
    return Interpreter(Path(base_executable), Path(prefix), full_version)


def _find_executable(version: str) -> str:
    from uv import find_uv_bin

    # pyenv's shims run only the active versions, so its installations are added to uv's search path.
    pyenv_directories = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser().glob("versions/*/bin")
    search_path = os.pathsep.join([*os.get_exec_path(), *map(str, sorted(pyenv_directories))])
    result = subprocess.run(
        [find_uv_bin(), "python", "find", "--system", "--no-project", "--no-config", "--offline", f"cpython@{version}"],
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    if result.returncode:
        advice = f"run `uv python install {version}`, or use sandbox=docker"
        raise EnvironmentSetupError(f"it needs Python {version}, which is not installed on this machine; {advice}")
    return result.stdout.strip()
