"""The file listing and excerpts in every first prompt, which save an agent the steps to find them."""

import re
from collections.abc import Iterator

from rsi.core.frozen_model import FrozenModel
from rsi.sandbox.protocol import ShellCommand
from rsi.tasks.suite_runner import SuiteRunner
from rsi.tasks.view import INITIAL_PROGRAM

MAX_LISTED_FILES = 40
MAX_EXCERPTS = 4
MAX_EXCERPT_CHARS = 8000
LIST_COMMAND = (
    "find . -mindepth 1 \\( -name '.*' -o -name node_modules -o -name __pycache__ \\) -prune -o -type f -print"
    f" | awk -F/ '{{print NF, substr($0, 3)}}' | LC_ALL=C sort -n | cut -d' ' -f2- | head -n {MAX_LISTED_FILES + 1}"
)


class FileExcerpt(FrozenModel):
    path: str
    lines: str
    text: str


class RepositoryOverview(FrozenModel):
    listing: str
    excerpts: tuple[FileExcerpt, ...]


def build_overview(runner: SuiteRunner) -> RepositoryOverview:
    view = runner.view
    paths = _list_paths_by_depth(runner)
    excerpt_paths = view.focus[:MAX_EXCERPTS] or (paths if len(paths) <= MAX_EXCERPTS else ())
    texts = {path: text for path in excerpt_paths if (text := runner.read_initial_file(path))}
    listing = paths[:MAX_LISTED_FILES] + (["(and more)"] if len(paths) > MAX_LISTED_FILES else [])
    excerpts = (_build_excerpt(path, texts[path], view.entry_point, MAX_EXCERPT_CHARS // len(texts)) for path in texts)
    return RepositoryOverview(listing="\n".join(listing) or "(none)", excerpts=tuple(excerpts))


def extract_line_window(text: str, first_line: int, max_chars: int) -> tuple[str, str]:
    """Return the lines from `first_line` on that fit in `max_chars`, and a description of their range."""
    lines = text.removesuffix("\n").split("\n")
    remainder = "\n".join(lines[first_line - 1 :])
    prefix = remainder[:max_chars]
    window = prefix if prefix == remainder else prefix.rpartition("\n")[0] or prefix
    last_line = first_line + window.count("\n")
    return window, f"{first_line}-{last_line} of {len(lines)}"


def _list_paths_by_depth(runner: SuiteRunner) -> list[str]:
    if runner.holds_all_files:
        return sorted(runner.view.files, key=lambda path: (path.count("/"), path))
    job = runner.view.create_job(INITIAL_PROGRAM, ShellCommand(command=LIST_COMMAND))
    return runner.sandbox.run(job).output.splitlines()


def _build_excerpt(path: str, text: str, entry_point: str | None, max_chars: int) -> FileExcerpt:
    """Return at most `max_chars` of `text`, starting near the definition of `entry_point` if it is too long."""
    first_line = 1
    if len(text) > max_chars and entry_point:
        max_chars //= 2
        offsets = list(_find_definitions(text, entry_point))
        # Include the class above a method, but leave the method a third of `max_chars`.
        first_line = max(1, text.count("\n", 0, max(offsets[0], offsets[-1] - 2 * max_chars // 3)) - 4)
    window, lines = extract_line_window(text, first_line, max_chars)
    return FileExcerpt(path=path, lines=lines, text=window)


def _find_definitions(text: str, entry_point: str) -> Iterator[int]:
    """Yield the offset of each part of `entry_point`. A regex is cheaper than parsing, and works for any language."""
    offset = 0
    for name in map(re.escape, entry_point.split(".")):
        patterns = (rf"^[^\n>#]*\b(?:def|class|func|fn|function)\b[^\n(]*\b{name}\b", rf"\b{name}\s*\(")
        matches = (re.compile(pattern, re.M).search(text, offset) for pattern in patterns)
        offset = next((match.start() for match in matches if match), offset)
        yield offset
