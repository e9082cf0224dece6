"""Copying the base image's Python and Node.js into an agent's installation, so that it runs in any other image.

This file runs as a script in the base image. Its arguments are the output directory and the agent's tools.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

# Binary wheels and Node.js link to these, though Python itself may not.
_EXTRA_LIBRARIES = ("libstdc++", "libgcc_s", "libatomic", "libpthread", "libdl", "librt", "libutil", "libz")


def bundle_python(runtime: Path) -> None:
    """Copy the interpreter with its shared libraries and dynamic loader, and write launchers that use them."""
    stdlib, executable = Path(sysconfig.get_path("stdlib")), Path(sys.executable).resolve()
    ignore = shutil.ignore_patterns("*-packages", "test", "config-*", "sitecustomize.py")
    shutil.copytree(stdlib, runtime / "lib" / stdlib.name, ignore=ignore, ignore_dangling_symlinks=True)
    shutil.copy(executable, runtime / "lib/python")
    libraries = _list_libraries(executable, *stdlib.glob("lib-dynload/*.so"))
    libc = next(path for path in libraries if path.name.startswith("libc.so"))
    libraries |= {path for name in _EXTRA_LIBRARIES for path in libc.parent.glob(f"{name}.so.?")}
    for library in libraries:
        shutil.copy(library, runtime / "lib")
    shutil.copy(_find_loader(), runtime / "lib/loader")
    # Python finds its virtual environment and its standard library from argv[0].
    command = f'{runtime}/lib/loader --library-path {runtime}/lib --argv0 "$0" {runtime}/lib/python'
    for name in ("python", "python3", stdlib.name):
        _write_launcher(runtime / "bin" / name, f"exec {command}")


def bundle_node(runtime: Path) -> None:
    """Copy Node.js. It runs on the job image's loader, because process.execPath must be the executable itself."""
    directory = runtime / "node"
    directory.mkdir()
    executable = Path(shutil.which("node") or "node")
    for path in (executable, *(path for path in _list_libraries(executable) if path.name.startswith("libatomic"))):
        shutil.copy(path, directory)
    search_path = f'LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{directory}"'
    _write_launcher(runtime / "tools/node", f"{search_path} exec {directory}/node")


def _list_libraries(*binaries: Path) -> set[Path]:
    listings = [subprocess.run([_find_loader(), "--list", path], capture_output=True, text=True) for path in binaries]
    return {Path(name) for listing in listings for name in re.findall(r"(/\S+) \(0x", listing.stdout)}


def _find_loader() -> Path:
    return Path(re.findall(r"/\S+/ld-\S+", Path("/proc/self/maps").read_text())[0])


def _write_launcher(path: Path, command: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\n{command} "$@"\n', encoding="utf-8")
    path.chmod(0o755)


if __name__ == "__main__":
    bundle_python(Path(sys.argv[1]))
    if "node" in sys.argv[2:]:
        bundle_node(Path(sys.argv[1]))
