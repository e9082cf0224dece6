"""Locating a toolchain on the host, and the minimal set of paths that it needs."""

import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rsi.core.errors import EnvironmentSetupError

NODE_VERSION = 26
# A version manager's shim needs the user's home, so the tool is queried for its real location.
_LOCATION_QUERIES = {
    "node": (["-p", "process.execPath"], ""),
    "go": (["env", "GOROOT"], "bin/go"),
    "rustc": (["--print", "sysroot"], "bin/rustc"),
}
_VERSION_OPTIONS = {"go": "version", "java": "-version", "javac": "-version"}
_PREFIX_ENTRIES = "bin lib lib64 libexec include conf pkg src go.env VERSION release"


@dataclass(frozen=True)
class Toolchain:
    program: Path
    version: str

    @property
    def paths(self) -> list[Path]:
        """The paths of the installation; only the program if its prefix also holds the user's files."""
        prefix = self.program.parent.parent
        shared_prefixes = (Path.home(), Path.home() / ".local", Path("/"), Path("/usr"), Path("/usr/local"))
        if self.program.parent.name != "bin" or prefix in shared_prefixes:
            return [self.program]
        parts = [prefix / name for name in _PREFIX_ENTRIES.split() if name != "src" or self.program.name == "go"]
        return [path for path in (*parts, *prefix.glob("*-linux-gnu")) if path.exists()]


@cache
def find_toolchain(name: str) -> Toolchain:
    executable = shutil.which(name)
    if not executable:
        raise EnvironmentSetupError(f"it needs {name}, which is not on this machine's PATH")
    program = Path(executable)
    if name in _LOCATION_QUERIES:
        arguments, relative_path = _LOCATION_QUERIES[name]
        program = Path(_run_program(program, *arguments).stdout.strip(), relative_path)
        if not program.is_file():
            raise EnvironmentSetupError(f"it needs {name}, and {executable} does not work")
    resolved = program.resolve()
    program = resolved if (resolved.parent / name).exists() else program
    output = _run_program(program, _VERSION_OPTIONS.get(name, "--version"))
    version = (output.stdout + output.stderr).partition("\n")[0]
    if name == "node":
        major_version = int(_run_program(program, "-p", "process.versions.node").stdout.partition(".")[0])
        if major_version < NODE_VERSION:
            raise EnvironmentSetupError(f"it needs Node.js {NODE_VERSION} or later, but {executable} is {version}")
    return Toolchain(program, version)


def _run_program(program: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run `program` in a new session, so that a Ctrl-C is not mistaken for a broken tool."""
    command, devnull = [str(program), *arguments], subprocess.DEVNULL
    return subprocess.run(
        command, stdin=devnull, capture_output=True, text=True, errors="replace", cwd="/", start_new_session=True
    )
