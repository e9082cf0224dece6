"""Unified diffs, since slim images have neither git nor patch. As a script, it applies the diff on stdin."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

CONTEXT_LINES = 3
NO_FILE = "/dev/null"
NO_NEWLINE = "\\ No newline at end of file\n"
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def create_diff(path: str, before: str | None, after: str | None) -> str:
    """Return one hunk from the first changed line to the last, in linear time. None means an absent file."""
    old, new = _split_lines(before or ""), _split_lines(after or "")
    head = _count_common_prefix(old, new)
    if head == len(old) == len(new):
        head = max(head - 1, 0)  # git refuses a hunk that changes nothing
    tail = _count_common_prefix(old[head:][::-1], new[head:][::-1])
    start, old_end, new_end = max(head - CONTEXT_LINES, 0), len(old) - tail, len(new) - tail
    lead, trail = old[start:head], old[old_end : old_end + CONTEXT_LINES]
    parts = ((" ", lead), ("-", old[head:old_end]), ("+", new[head:new_end]), (" ", trail))
    body = [sign + (line if line[-1] == "\n" else f"{line}\n{NO_NEWLINE}") for sign, lines in parts for line in lines]
    counts = [end + len(trail) - start for end in (old_end, new_end)]
    hunk = "@@ -{} +{} @@\n".format(*(f"{start + bool(count)},{count}" for count in counts)) if body else ""
    source, target = NO_FILE if before is None else f"a/{path}", NO_FILE if after is None else f"b/{path}"
    end = "\t\n" if " " in path else "\n"
    return f"--- {source}{end}+++ {target}{end}{hunk}{''.join(body)}"


def apply_patch(patch: str, read: Callable[[str], str | None]) -> dict[str, str | None]:
    """Return the new text of each file in `patch`. Raises ValueError unless every hunk matches exactly."""
    lines, changes = _split_lines(patch)[::-1], {}
    while lines:
        line = lines.pop()
        if line.startswith(("@@", "rename from", "GIT binary patch")):
            raise ValueError(f"cannot apply {line.strip()[:60]!r}")
        if line.startswith("--- ") and lines and lines[-1].startswith("+++ "):
            source, target = (header[4:-1].partition("\t")[0] for header in (line, lines.pop()))
            path = (source if target == NO_FILE else target).partition("/")[2]
            if not path or path.startswith("/") or ".." in path.split("/"):
                raise ValueError(f"{path!r} is not a path inside the directory")
            after = _apply_hunks(path, _split_lines("" if source == NO_FILE else read(path) or ""), _parse_hunks(lines))
            changes[path] = None if target == NO_FILE else after
    if patch.strip() and not changes:
        raise ValueError("not a unified diff")
    return changes


def _parse_hunks(stack: list[str]) -> Iterator[tuple[int, list[str], list[str]]]:
    while stack and (header := _HUNK.match(stack[-1])):
        stack.pop()
        old: list[str] = []
        new: list[str] = []
        while len(old) < int(header[2] or 1) or len(new) < int(header[3] or 1):
            if not stack or stack[-1][0] not in " +-":
                raise ValueError("a hunk is shorter than its header says")
            line = stack.pop()
            text = line[1:-1] if stack and stack[-1].startswith("\\") and stack.pop() else line[1:]
            old += [text] if line[0] != "+" else []
            new += [text] if line[0] != "-" else []
        yield int(header[1]) - bool(old), old, new
    if stack and stack[-1][0] in " +-" and not stack[-1].startswith("--- "):
        raise ValueError("a hunk is longer than its header says")


def _apply_hunks(path: str, lines: list[str], hunks: Iterator[tuple[int, list[str], list[str]]]) -> str:
    result, position = [], 0
    for start, old, new in hunks:
        if start < position or lines[start : start + len(old)] != old:
            raise ValueError(f"the hunk at line {start + 1} does not fit {path}")
        result += lines[position:start] + new
        position = start + len(old)
    return "".join(result + lines[position:])


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    shortest = min(len(first), len(second))
    return next((index for index in range(shortest) if first[index] != second[index]), shortest)


def patch_working_directory(patch: str) -> None:
    changes = apply_patch(patch, lambda path: Path(path).read_bytes().decode() if Path(path).is_file() else None)
    for path, text in changes.items():
        if text is None:
            Path(path).unlink(missing_ok=True)
        else:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(text.encode())


if __name__ == "__main__":
    patch_working_directory(sys.stdin.buffer.read().decode())
