"""Listing and removal of the tests in pytest files. Comments and layout are preserved."""

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rsi.programs.python_parsing import parse_or_empty
from rsi.sandbox.protocol import FileContents
from rsi.synthesis.suite_merging import is_test_file
from rsi.tasks.suite import SUITE_DIRECTORY, Suite


@dataclass(frozen=True)
class PytestCase:
    """One test function or method."""

    id: str  # pytest's node id, without parameters
    node: ast.FunctionDef
    owner: ast.ClassDef | None
    module: ast.Module
    source: str


def list_test_cases(suite: Suite) -> list[PytestCase]:
    return [case for path in sorted(suite.files) for case in _parse_cases(path, suite.files[path])]


def strip_parameters(node_id: str) -> str:
    return node_id.partition("[")[0]


def filter_tests(suite: Suite, predicate: Callable[[PytestCase], bool]) -> Suite:
    """Return `suite` with only the tests that satisfy `predicate`. Test files left empty are removed."""
    files: FileContents = {}
    for path, text in sorted(suite.files.items()):
        cases = list(_parse_cases(path, text))
        selected = [case for case in cases if predicate(case)]
        owners = {case.owner for case in selected}
        dropped = (case for case in cases if case not in selected)
        removed = [case.owner if case.owner and case.owner not in owners else case.node for case in dropped]
        if selected or not is_test_file(path):
            files[path] = remove_statements(text, removed)
    return Suite(files=files)


def remove_statements(text: str, statements: Iterable[ast.stmt]) -> str:
    """Remove `statements` from `text`, each with the comments and blank lines above it."""
    lines = text.split("\n")
    removed: set[int] = set()
    for statement in statements:
        span = get_statement_lines(statement)
        first = span.start
        while first and lines[first - 1].lstrip()[:1] in ("", "#"):
            first -= 1
        removed.update(range(first, span.stop))
    return "\n".join(line for index, line in enumerate(lines) if index not in removed)


def get_statement_lines(statement: ast.stmt) -> range:
    """Return the zero-based line indices of `statement`, including its decorators."""
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
    return range(first - 1, statement.end_lineno or first)


def _parse_cases(path: str, text: str) -> Iterator[PytestCase]:
    if not is_test_file(path):
        return
    module, lines = parse_or_empty(text), text.split("\n")
    for top in module.body:
        owner = top if isinstance(top, ast.ClassDef) else None
        for node in owner.body if owner else [top]:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
                name = f"{owner.name}::{node.name}" if owner else node.name
                source = "\n".join(lines[index] for index in get_statement_lines(node) if index < len(lines))
                yield PytestCase(f"{SUITE_DIRECTORY}/{path}::{name}", node, owner, module, source)
