"""Extracting a suite from the files that an agent wrote."""

import re
import shlex
from pathlib import PurePosixPath

from rsi.sandbox.protocol import FileChanges, FileContents
from rsi.tasks.suite import SUITE_DIRECTORY, SUITE_ENTRY_SCRIPT, Suite
from rsi.tasks.view import TaskView

OVERLAY_DIRECTORY = "overlay"  # in a suite, the files that its entry script copies into the working directory

# The command that runs the test files whose names match each pattern.
_RUNNERS = {
    "python3 -m pytest -q -p no:cacheprovider": re.compile(r"test_.*\.py|.*_tests?\.py|tests\.py"),
    "node --test": re.compile(r".*[._-](test|spec)\.[cm]?[jt]s"),
}
# A nested `test` directory is excluded, since it is often source, as `django/test` is.
_SUPPORT_PATH = re.compile(r"(test|(.*/)?(tests|__tests__))/.*|(.*/)?conftest\.py")
_DEPENDENCY_DIRECTORIES = {"node_modules", "site-packages"}


def extract_suite(changes: FileChanges, view: TaskView) -> Suite:
    """Return the suite in agent-tests/, or else the test files among `changes`. It is empty if there is neither."""
    written = {path: text for path, text in changes.items() if text is not None}
    prefix = f"{SUITE_DIRECTORY}/"
    suite = Suite.from_files(
        {path.removeprefix(prefix): text for path, text in written.items() if path.startswith(prefix)}
    )
    if suite.is_runnable:
        return suite
    return _create_overlay_suite(
        {
            path: text
            for path, text in written.items()
            if path not in view.focus and _DEPENDENCY_DIRECTORIES.isdisjoint(path.split("/"))
        }
    )


def _create_overlay_suite(written: FileContents) -> Suite:
    """Return a suite that runs the test files at their original paths, where their imports and fixtures resolve."""
    commands, paths = [], set(filter(_SUPPORT_PATH.fullmatch, written))
    for runner, pattern in _RUNNERS.items():
        if test_paths := sorted(path for path in written if pattern.fullmatch(PurePosixPath(path).name)):
            commands.append(f"{runner} {shlex.join(f'./{path}' for path in test_paths)}")
            paths.update(test_paths)
    if not commands:
        return Suite()
    setup = ["#!/bin/bash", "set -e", 'cd "$(dirname "$0")/.."', f"cp -Rf {SUITE_DIRECTORY}/{OVERLAY_DIRECTORY}/. ."]
    files = {f"{OVERLAY_DIRECTORY}/{path}": written[path] for path in sorted(paths)}
    return Suite(files={SUITE_ENTRY_SCRIPT: "\n".join([*setup, *commands, ""]), **files})
