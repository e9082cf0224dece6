"""Runs git without prompts, hooks or the variables that would redirect it to another repository."""

import os
import re
import subprocess
from pathlib import Path

from rsi.core.errors import InputError

TIMEOUT_SECONDS = 900


def run_git(directory: Path, *arguments: str, label: str | None = None) -> str:
    """Return the standard output. On failure, raise an InputError that starts with `label`, by default `directory`."""
    # Variables such as GIT_DIR, which a hook sets, would point these commands at the user's own repository.
    variables = {name: value for name, value in os.environ.items() if not re.match("GIT_(DIR|WORK_TREE|INDEX)", name)}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    options = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=")  # both run programs
    command = ["git", "-C", str(directory), *options, *arguments]
    prefix = f"{label or directory}: git {arguments[0]}"
    try:
        process = subprocess.run(command, env=variables, capture_output=True, timeout=TIMEOUT_SECONDS)
    except FileNotFoundError as error:
        raise InputError(f"{prefix}: git is not installed") from error
    except subprocess.TimeoutExpired:
        raise InputError(f"{prefix}: timed out after {TIMEOUT_SECONDS} s") from None
    if process.returncode:
        cause = strip_credentials(os.fsdecode(process.stderr)).strip().partition("\n")[0]
        raise InputError(f"{prefix}: {cause}")
    return os.fsdecode(process.stdout).removesuffix("\n")


def list_tracked_files(directory: Path) -> list[Path]:
    """Return the paths in the index under `directory`, relative to it, including those of submodules."""
    return _list_files(directory, "--cached", "--recurse-submodules")


def list_untracked_files(directory: Path) -> list[Path]:
    """Return the paths under `directory` that git neither tracks nor ignores, relative to it."""
    return _list_files(directory, "--others", "--exclude-standard")


def _list_files(directory: Path, *options: str) -> list[Path]:
    names = run_git(directory, "ls-files", "-z", *options).split("\0")
    return [Path(name) for name in dict.fromkeys(names) if name]  # a file in a merge conflict is listed once per stage


def strip_credentials(text: str) -> str:
    return re.sub(r"://[^/\s]+@", "://", text)
