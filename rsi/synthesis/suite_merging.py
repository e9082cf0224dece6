"""Combining suites into one that accepts a program only if each of them does."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from rsi.sandbox.protocol import FileContents
from rsi.tasks.suite import SUITE_DIRECTORY, SUITE_ENTRY_SCRIPT, Suite

MULTIPART_ENTRY_SCRIPT = f"""#!/bin/bash
# Each part expects to be {SUITE_DIRECTORY}/ and may leave files behind, so each runs in its own copy of the program.
cd "$(dirname "$0")/.." || exit 2
scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
for part in {SUITE_DIRECTORY}/part-*; do
    copy="$scratch/${{part##*/}}"
    cp -a . "$copy" && rm -rf "${{copy:?}}/{SUITE_DIRECTORY}" && cp -a "$part" "$copy/{SUITE_DIRECTORY}" || exit 2
    (cd "$copy" && bash {SUITE_DIRECTORY}/{SUITE_ENTRY_SCRIPT}) || exit
done
"""


def combine_suites(suites: Sequence[Suite]) -> Suite:
    """Merge the pytest files of `suites` if possible; otherwise run each from its own `part-N` directory."""
    if len(suites) == 1:
        return suites[0]
    if files := merge_pytest_files(suites):
        return Suite(files=files)
    parts = {f"part-{i}/{path}": text for i, suite in enumerate(suites, 1) for path, text in suite.files.items()}
    return Suite(files={SUITE_ENTRY_SCRIPT: MULTIPART_ENTRY_SCRIPT, **parts})


def is_test_file(path: str) -> bool:
    """Return whether `path` may be renamed, merged or filtered. Excludes `*_test.py`, which is often imported."""
    return PurePosixPath(path).match("test_*.py")


def merge_pytest_files(suites: Sequence[Suite]) -> FileContents | None:
    """Return the files of `suites` in one directory, or None if helper files conflict or a runner is not pytest."""
    files: FileContents = {}
    for suite in suites:
        if not suite.has_standard_entry:
            return None
        for path, text in sorted(suite.files.items()):
            if is_test_file(path):
                if text not in files.values():
                    files[_find_unused_path(path, files)] = text
            elif files.setdefault(path, text) != text:
                return None
    return files


def _find_unused_path(path: str, files: FileContents) -> str:
    """Return `path` with a unique stem, since pytest refuses equal module names even in different directories."""
    used_stems = {PurePosixPath(name).stem for name in files}
    original = PurePosixPath(path)
    stems = (original.stem if number == 1 else f"{original.stem}_{number}" for number in range(1, len(files) + 2))
    return str(original.with_stem(next(stem for stem in stems if stem not in used_stems)))
