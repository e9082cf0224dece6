"""Checks, before anything is spent on a function, that it imports and that no installed package contains it."""

import importlib
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterator
from itertools import chain, compress
from pathlib import Path

from .fork_runner import WORKSPACE, map_in_subprocess
from .protocol import ImportCheckRequest, ImportCheckResult

MAX_CPU_SECONDS = 30


def check_imports(request: ImportCheckRequest) -> ImportCheckResult:
    """Report the target modules that fail to import, and installed copies of the project's code."""
    sites = [root for root in sys.path if root.endswith("-packages")]
    modules = sorted({target["module"] for target, _ in request["bodies"]})
    errors = zip(modules, map_in_subprocess(modules, _get_import_error, MAX_CPU_SECONDS), strict=True)
    return {
        "errors": {module: error or "it hangs or crashes" for module, error in errors if error != ""},
        "distributions": sorted(set(_find_distributions(sites, request))),
        "vendored": sorted(set(_find_vendored_functions(sites, request))),
    }


def remove_whitespace(text: str) -> str:
    return "".join(text.split())


def _get_import_error(module: str) -> str:
    """Import `module`; return why it fails or is not the workspace's source file, or "" on success."""
    try:
        file = importlib.import_module(module).__file__ or ""
    except BaseException as error:
        return f"{type(error).__name__}: {error}"[:300]
    return "" if file.startswith(WORKSPACE) and file.endswith(".py") else f"its name is taken by {Path(file).name}"


def _find_distributions(sites: list[str], request: ImportCheckRequest) -> Iterator[str]:
    """Yield installed copies of the project, matched by name or module path, since the two names may differ."""
    paths = {target["path"] for target, _ in request["bodies"] if "/" in target["path"]}
    for distribution in importlib.metadata.distributions(path=sites):
        name = re.sub(r"[-_.]+", "-", distribution.name).lower()
        if name == request["project"] or not paths.isdisjoint(map(str, distribution.files or ())):
            yield name


def _find_vendored_functions(sites: list[str], request: ImportCheckRequest) -> Iterator[str]:
    """Yield the keys of functions whose body is in an installed file. A vendored copy keeps its file name."""
    file_names = [Path(target["path"]).name for target, _ in request["bodies"]]
    for directory, _, names in chain.from_iterable(map(os.walk, sites)):
        for name in set(names).intersection(file_names):
            text = remove_whitespace(Path(directory, name).read_text(encoding="utf-8", errors="replace"))
            for target, body in compress(request["bodies"], (name == other for other in file_names)):
                if f"def{target['name']}(" in text and body in text:
                    yield target["key"]
