"""The source text that a program changes, whether the program is a set of files or a script."""

import shlex
from collections.abc import Iterable
from posixpath import dirname
from typing import NamedTuple

from rsi.programs.syntax import SUFFIXES, detect_language
from rsi.sandbox.protocol import FileContents, Sandbox, ShellCommand
from rsi.tasks.formats.task_directories import cache_directory, list_files
from rsi.tasks.view import INITIAL_PROGRAM, Program, TaskView

MAX_FILES = 50  # a script that writes more has generated or vendored them; only the first are used
_CHECKSUM_FILE = ".rsi-sources"
_NAME_FILTER = " -o ".join(f"-name '*{suffix}'" for suffixes in SUFFIXES.values() for suffix in suffixes)
_LIST_SOURCES = (
    r"find . \( -name '.?*' -o -name node_modules -o -name site-packages -o -name target \) -prune"
    rf" -o -type f \( {_NAME_FILTER} \) -exec cksum {{}} + > {_CHECKSUM_FILE}"
)


class FileChange(NamedTuple):
    path: str
    language: str
    before: str  # empty for a new file
    after: str  # empty for a deleted one


def diff_program(sandbox: Sandbox, view: TaskView, program: Program) -> list[FileChange]:
    """Return the changes of `program` to parsable files. `sandbox` runs only for files not held as text."""
    paths = _list_changed_paths(sandbox, view, program) if program.script else set(program.changes)
    languages = {path: language for path in sorted(paths) if (language := detect_language(path))}
    paths = set(list(languages)[:MAX_FILES])
    before, after = (read_program_files(sandbox, view, state, paths) for state in (INITIAL_PROGRAM, program))
    changes = [FileChange(path, languages[path], before.get(path, ""), after.get(path, "")) for path in sorted(paths)]
    return [change for change in changes if change.before != change.after]


def read_program_files(sandbox: Sandbox, view: TaskView, program: Program, paths: Iterable[str]) -> FileContents:
    """Return the contents of those `paths` that exist after `program` is applied."""
    known_files = {} if program.script else {**view.files, **program.changes}
    files = {path: text for path in paths if (text := known_files.get(path)) is not None}
    unknown_paths = tuple(sorted(set(paths) - known_files.keys()))
    if unknown_paths and (program.script or view.environment.image or view.environment.assets):
        files |= sandbox.run(view.create_job(program, ShellCommand(command="true"), collect=unknown_paths)).collected
    return files


def overwrite_file(program: Program, path: str, text: str) -> Program:
    """Return a program that applies `program` and then writes `text` to `path`."""
    if program.script is None:
        return Program(changes={**program.changes, path: text})
    script, directory = program.script, program.script.folder
    original_name = f"solve-{script.digest[:8]}.sh"
    # The subshell isolates the script's `exit` and `cd`.
    steps = ["(", script.text.replace("$SOLUTION_DIR/solve.sh", f"$SOLUTION_DIR/{original_name}"), ")"]
    steps.append('status=$?; [ "$status" = 0 ] || exit "$status"')
    steps.append(f"mkdir -p {shlex.quote(dirname(path) or '.')} && printf %s {shlex.quote(text)} > {shlex.quote(path)}")
    new_text = "\n".join(steps) + "\n"
    if directory and "solve.sh" in (files := list_files(directory)):
        # A task is written out with the directory's solve.sh, so that must be the new script too.
        directory = cache_directory({**files, original_name: files["solve.sh"], "solve.sh": new_text})
    return program.model_copy(update={"script": script.model_copy(update={"text": new_text, "folder": directory})})


def _list_changed_paths(sandbox: Sandbox, view: TaskView, program: Program) -> set[str]:
    """Return the source paths whose checksum the script of `program` changes."""

    def list_checksums(state: Program) -> set[str]:
        result = sandbox.run(view.create_job(state, ShellCommand(command=_LIST_SOURCES), collect=(_CHECKSUM_FILE,)))
        return set(result.collected.get(_CHECKSUM_FILE, "").splitlines())

    after = list_checksums(program)
    return {line.partition(" ./")[2] for line in after ^ list_checksums(INITIAL_PROGRAM)} if after else set()
