"""An agent's working directory: a repair and a suite, kept in memory and copied into the sandbox for each command."""

import difflib
import shlex
from pathlib import PurePosixPath

from pydantic import BaseModel

from rsi.sandbox.protocol import FileChanges, ShellCommand
from rsi.synthesis import tools
from rsi.synthesis.repository_context import extract_line_window
from rsi.synthesis.tool_loop import ToolError
from rsi.tasks.suite import SUITE_DIRECTORY, Suite
from rsi.tasks.suite_runner import SuiteRunner, truncate_middle
from rsi.tasks.view import Program

MAX_FILES = 200
MAX_CHARS = 4_000_000
MAX_NAME_BYTES = 255
MAX_DIFF_CHARS = 8000
IGNORED_NAMES = {".git", "__pycache__", ".pytest_cache", ".hypothesis", ".mypy_cache", ".ruff_cache", "node_modules"}


class Workspace:
    def __init__(self, runner: SuiteRunner, suite: Suite, repair: Program, output_chars: int) -> None:
        self._runner = runner
        self._output_chars = output_chars
        suite_files = {f"{SUITE_DIRECTORY}/{path}": text for path, text in suite.files.items()}
        self._changes: FileChanges = {**repair.changes, **suite_files}

    @property
    def suite(self) -> Suite:
        files = {path: text for path, text in self._changes.items() if _is_in_suite(path) and text is not None}
        return Suite.from_files({path.partition("/")[2]: files[path] for path in sorted(files)})

    @property
    def repair(self) -> Program:
        return Program(changes={path: text for path, text in sorted(self._changes.items()) if not _is_in_suite(path)})

    def execute_tool(self, call: BaseModel) -> str:
        match call:
            case tools.ReadFile(path=path, start=start):
                text, lines = extract_line_window(
                    self._read_file(self._normalize_path(path)), start, self._output_chars
                )
                return f"Lines {lines}:\n{text}"
            case tools.WriteFile(path=path, content=content):
                self._apply_changes({self._resolve_write_path(path): content})
                return "Written."
            case tools.EditFile(path=path, old=old, new=new):
                text = self._read_file(self._normalize_path(path))
                if text.count(old) != 1:
                    raise ToolError(f"`old` stands in {text.count(old)} places, and must stand in exactly one")
                self._apply_changes({self._normalize_path(path): text.replace(old, new)})
                return "Edited."
            case tools.RunCommand(command=command):
                return self._run_command(command)
        raise TypeError(f"a workspace has no tool {type(call).__name__}")

    def _run_command(self, command: str) -> str:
        """Run `command` in the sandbox, keep its file changes and return its exit status and truncated output."""
        if "\0" in command:
            raise ToolError("a command cannot hold a NUL character")
        shell = ShellCommand(command=command)
        job = self._runner.view.create_job(self.repair, shell, suite=self.suite.files, keep_changes=True)
        result = self._runner.sandbox.run(job)
        report = f"Exit status {result.exit_code}" if result.ended == "exit" else "Timed out"
        changes = {path: text for path, text in result.changes.items() if IGNORED_NAMES.isdisjoint(path.split("/"))}
        try:
            self._apply_changes(changes)
        except ToolError as error:
            report += f". Its changes were not kept, since {error}"
        return f"{report}.\n{truncate_middle(result.output, self._output_chars)}".strip()

    def _normalize_path(self, path: str) -> str:
        """Return `path` relative to the working directory; raise `ToolError` if it is invalid or outside."""
        parts = PurePosixPath(path.removeprefix(self._runner.view.environment.workdir.rstrip("/") + "/"))
        too_long = len(path) > 4 * MAX_NAME_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in parts.parts)
        if parts.is_absolute() or ".." in parts.parts or not parts.parts or "\0" in path or too_long:
            raise ToolError("the path must name a file inside the working directory")
        return str(parts)

    def _resolve_write_path(self, path: str) -> str:
        """Return the normalized `path`; raise `ToolError` if it is a directory or has a file as a parent."""
        path = self._normalize_path(path)
        existing = [name for name, text in {**self._runner.view.files, **self._changes}.items() if text is not None]
        conflicts = any(name.startswith(f"{path}/") or path.startswith(f"{name}/") for name in existing)
        is_known = self._runner.holds_all_files or _is_in_suite(path) or path in existing
        if path == SUITE_DIRECTORY or conflicts or not (is_known or self._can_create_file(path)):
            raise ToolError("the path is a folder, or leads through a file")
        return path

    def _can_create_file(self, path: str) -> bool:
        """Check `path` in the sandbox, for a program whose files are not all in memory."""
        file, parent = shlex.quote(f"./{path}"), shlex.quote(f"./{PurePosixPath(path).parent}")
        job = self._runner.view.create_job(self.repair, ShellCommand(command=f"[ ! -d {file} ] && mkdir -p {parent}"))
        return self._runner.sandbox.run(job).exit_code == 0

    def _read_file(self, path: str) -> str:
        if (text := _read_text(self._runner, self._changes, path)) is None:
            raise ToolError(f"there is no text file {path}")
        return text

    def _apply_changes(self, changes: FileChanges) -> None:
        merged = {**self._changes, **changes}
        if len(merged) > MAX_FILES or sum(len(text or "") for text in merged.values()) > MAX_CHARS:
            raise ToolError(f"a suite and a repair together hold at most {MAX_FILES} files and {MAX_CHARS} characters")
        for path in changes.keys() & self._changes.keys():  # drop a change that restores the initial state
            if merged[path] == (None if _is_in_suite(path) else self._runner.read_initial_file(path)):
                del merged[path]
        self._changes = merged


def diff_programs(runner: SuiteRunner, before: Program, after: Program) -> str:
    """Return a truncated unified diff from `before` to `after`."""
    lines: list[str] = []
    for path in sorted(before.changes.keys() | after.changes.keys()):
        old, new = ((_read_text(runner, program.changes, path) or "").splitlines() for program in (before, after))
        lines += difflib.unified_diff(old, new, path, path, lineterm="")
    return truncate_middle("\n".join(lines), MAX_DIFF_CHARS)


def _read_text(runner: SuiteRunner, changes: FileChanges, path: str) -> str | None:
    return changes[path] if path in changes else runner.read_initial_file(path)


def _is_in_suite(path: str) -> bool:
    return path.startswith(f"{SUITE_DIRECTORY}/")
