"""Removal of duplicate tests, and merging of test files where that changes no test's behavior."""

import ast
import re
import sys
from itertools import count, groupby

from rsi.programs.python_parsing import parse_or_empty
from rsi.synthesis.curation.pytest_files import PytestCase, filter_tests, list_test_cases, remove_statements
from rsi.synthesis.suite_merging import is_test_file
from rsi.tasks.suite import Suite

# These affect every test in their file, so after a merge they would affect other authors' tests.
_FILE_SCOPED = re.compile(r"\bautouse\b|\bpytestmark\b|\b(setup|teardown)_?(module|function)|import \*")


def deduplicate_suite(suite: Suite) -> Suite:
    """Return `suite` as one file of distinct tests, if its pytest files are top-level and can share a namespace."""
    paths = sorted(filter(is_test_file, suite.files))
    if not suite.has_standard_entry or any("/" in path for path in paths) or not list_test_cases(suite):
        return suite
    if not _can_share_namespace([parse_or_empty(suite.files[path]) for path in paths]):
        return suite
    first_ids: dict[str, str] = {}
    distinct = filter_tests(suite, lambda case: first_ids.setdefault(_get_test_signature(case), case.id) == case.id)
    texts = [distinct.files[path] for path in paths if path in distinct.files]
    helpers = {path: text for path, text in distinct.files.items() if not is_test_file(path)}
    return Suite(files={**helpers, min(paths, key=len): _join_files(texts)})


def _get_test_signature(case: PytestCase) -> str:
    """Return a key that ignores the name and docstring. A method may depend on its class, so its key is unique."""
    body = case.node.body[1:] if ast.get_docstring(case.node) else case.node.body
    return case.id if case.owner else "\n".join(map(ast.dump, [*case.node.decorator_list, case.node.args, *body]))


def _is_test(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.name.lower().startswith("test")


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _can_share_namespace(modules: list[ast.Module]) -> bool:
    """Return whether `modules` hold only tests and definitions that do not conflict."""
    definitions: dict[str, str] = {}
    for statement in (statement for module in modules for statement in module.body):
        match statement:
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                origin = getattr(statement, "module", "")
                defined = {alias.asname or alias.name: f"{origin} {alias.name}" for alias in names}
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                defined = {} if _is_test(statement) else {name: ast.dump(statement)}
            case _ if _is_docstring(statement):
                continue
            case _:
                return False
        if _FILE_SCOPED.search(ast.unparse(statement)):
            return False
        if any(definitions.setdefault(name, definition) != definition for name, definition in defined.items()):
            return False
    return True


def _join_files(texts: list[str]) -> str:
    """Merge test files into one, with sorted imports, shared definitions once and duplicate test names numbered."""
    imports: set[str] = set()
    defined: set[str] = set()
    names: set[str] = set()
    bodies = []
    for text in texts:
        lines = text.split("\n")
        removed: list[ast.stmt] = []
        for statement in parse_or_empty(text).body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                imports.add(ast.unparse(statement))
                removed.append(statement)
            elif isinstance(statement, ast.FunctionDef | ast.ClassDef) and _is_test(statement):
                options = (statement.name if number == 1 else f"{statement.name}_{number}" for number in count(1))
                names.add(name := next(option for option in options if option not in names))
                index = statement.lineno - 1
                lines[index] = re.sub(rf"\b{statement.name}\b", name, lines[index], count=1)
            elif _is_docstring(statement) or ast.dump(statement) in defined:
                removed.append(statement)
            else:
                defined.add(ast.dump(statement))
        bodies.append(remove_statements("\n".join(lines), removed).strip())
    groups = groupby(sorted(imports, key=_get_import_rank), key=lambda line: _get_import_rank(line)[0])
    header = "\n\n".join("\n".join(group) for _, group in groups)
    return "\n\n\n".join(filter(None, [header, *bodies])) + "\n"


def _get_import_rank(line: str) -> tuple[int, bool, str]:
    package = re.split(r"[ .,]", line)[1]
    groups = (package == "__future__", package in sys.stdlib_module_names, package == "pytest", True)
    return groups.index(True), line.startswith("from"), line
