"""Detects task names and test values in guidance, which must generalize to unseen tasks."""

import builtins
import re

from rsi.tasks.task import Task

MAX_VERIFIER_CHARS = 50_000
_BRACKETED_PATTERN = r"[\[({][^\[\](){}\n]*[\])}]"
_ELEMENT_PATTERN = r"""\d+|'[^']*'|"[^"]*\""""
_QUOTED_PATTERN = r"""(?<!\w)(?:'[^'\n]{4,}'|"[^"\n]{4,}")(?!\w)"""
_NUMBER_PATTERN = r"(?<![\w.])\d+(?:\.\d+)?(?!\.?\w)"


class LeakageFilter:
    """Covers every task shown to the proposer in a run, since text about one task returns in the attempt history."""

    def __init__(self) -> None:
        self._name_patterns: dict[str, str] = {}  # regex to a description of what it matches
        self._literals: set[str] = set()

    def add_task(self, task: Task, trace_text: str) -> None:
        self._name_patterns[_build_id_pattern(task.id)] = "the id of a task"
        for name in (task.view.entry_point or "").split("."):
            if name and not name.startswith("__") and not hasattr(builtins, name):
                self._name_patterns[_build_name_pattern(name)] = "the name of a task's function"
        files = task.verifier.tests if isinstance(task.verifier.tests, dict) else {}
        unescaped_text = trace_text.replace('\\"', '"').replace("\\n", "\n")  # tool calls quote code as JSON strings
        for text in (trace_text, unescaped_text, "\n".join(files.values())[:MAX_VERIFIER_CHARS]):
            self._literals.update(_extract_literals(text))

    def find_leak(self, text: str, retained_text: str = "") -> str | None:
        """Return the reason to reject `text`, or None if it has no name or value of an added task.

        `retained_text` is the text that `text` replaces. A name or value that it already has is not a leak.
        """
        for pattern, description in self._name_patterns.items():
            if (match := re.search(pattern, text)) and not re.search(pattern, retained_text):
                return f"{match[0].strip('`(')!r} is {description}"
        forbidden = self._literals - _extract_literals(retained_text).keys()
        copied = (literal for value, literal in _extract_literals(text).items() if value in forbidden)
        return next((f"{literal} is a value from a task's tests" for literal in copied), None)


def _build_id_pattern(task_id: str) -> str:
    words = re.findall(r"[^\W\d_]+|\d+", task_id)
    if len(words) > 1 and re.search(r"[\d/]", task_id):
        return rf"(?i)(?<!\w){'[^a-z0-9]{0,3}'.join(words)}(?![^\W_])"
    return rf"(?i)\btask\W{{1,3}}{task_id}\b" if task_id.isdigit() else _build_name_pattern(task_id)


def _build_name_pattern(name: str) -> str:
    """Return a regex for `name`. An ordinary word, such as `first`, matches only where it is used as code."""
    word = re.escape(name)
    if re.fullmatch(r"[A-Za-z][a-z]*", name):
        return rf"`{word}`|\b{word}\((?!s\))|\b{word}(?= (?:must return|should return|returns)\b)"
    return rf"(?<![^\W_]){word}(?![^\W_])"


def _extract_literals(text: str) -> dict[str, str]:
    """Return the task-specific literals in `text`, as a map from normalized form to source text."""
    groups = [group for group in re.findall(_BRACKETED_PATTERN, text) if len(re.findall(_ELEMENT_PATTERN, group)) > 2]
    numbers = [number for number in re.findall(_NUMBER_PATTERN, text) if _is_task_specific(number)]
    bracketed = {"".join(group[1:-1].replace('"', "'").split()): group for group in groups}
    quoted = {f"'{string[1:-1]}'": string for string in re.findall(_QUOTED_PATTERN, text)}
    return bracketed | quoted | {number: number for number in numbers}


def _is_task_specific(number: str) -> bool:
    """Return False for short, round and binary numbers, such as 12, 1000 and 255."""
    integer = int(number) if number.isdigit() and len(number) < 20 else None
    is_binary = integer is not None and 1 in (integer.bit_count(), (integer + 1).bit_count())
    return len(number.replace(".", "").strip("0")) > 2 and not is_binary
