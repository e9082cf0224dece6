"""Builds tasks whose program is one small file: a function with doctests, and its dependencies."""

import ast
from collections.abc import Iterator, Mapping
from itertools import chain

from rsi.mining.functions.call_cases import extract_doctest_cases
from rsi.mining.functions.function_selection import FunctionDefinition, find_functions, get_first_line, get_skip_reason
from rsi.mining.functions.prompts import render_instruction
from rsi.mining.functions.task_candidate import TaskCandidate
from rsi.mining.settings import MineSettings
from rsi.programs.python_modules import DependencySlicer, Import, PythonModule, find_free_names, parse_module
from rsi.sandbox.protocol import Environment
from rsi.tasks.formats.function_records import SOLUTION_FILE, FunctionRow, build_function_task
from rsi.tasks.task import Task

MAX_LINES = 200
# Fast and harmless modules: the tasks may run without a sandbox, and thousands of times in a search.
ALLOWED_IMPORTS = (
    {"__future__", "bisect", "collections", "contextlib", "copy", "dataclasses", "datetime", "decimal", "fractions"}
    | {"functools", "heapq", "itertools", "math", "operator", "re", "string", "sys", "types", "typing"}
    | {"unicodedata", "warnings"}
)
SELECTION_SETTINGS = MineSettings(methods=False, side_effects=False, exclude_names=("_*",), max_lines=60)
RUN_CHECKS = 'for check in CHECKS:\n    exec(check, {"__name__": "check"})\n'


def create_single_file_candidates(
    modules: Mapping[str, PythonModule],
) -> Iterator[tuple[FunctionDefinition, TaskCandidate]]:
    """Yield each function with doctests in `modules`, and a candidate for its copy in a module of its own."""
    slicer = DependencySlicer(lambda _, name: modules.get(name))
    for function in chain.from_iterable(map(find_functions, modules.values())):
        if ">>>" not in (docstring := function.docstring) or get_skip_reason(function, SELECTION_SETTINGS):
            continue
        calls = [case.code for case in extract_doctest_cases(docstring, PythonModule("x.py", ""))]
        names = {function.name}.union(*(find_free_names(parse_module(code)) for code in calls))
        source = _join_statements(slicer.find_required_statements([(function.module, names)]))
        # A unique name, so that a whole batch can be imported into one process.
        module = PythonModule(f"solution__{function.key.replace('.', '_')}.py", source)
        copies = [other for other in find_functions(module) if other.text == function.text]
        if copies and len(module.lines) <= MAX_LINES and _find_imported_packages(module) <= ALLOWED_IMPORTS:
            yield function, TaskCandidate(copies[0], docstring, extract_doctest_cases(docstring, module))


def _join_statements(statements: list[tuple[PythonModule, ast.stmt]]) -> str:
    """Return the source of one module that holds `statements`, with deduplicated imports first."""
    future = ["from __future__ import annotations"] * any("annotations" in module.bindings for module, _ in statements)
    imports = dict.fromkeys(future + [ast.unparse(node) for _, node in statements if isinstance(node, Import)])
    definitions = [(module, node) for module, node in statements if not isinstance(node, Import)]
    sources = [module.get_line_range(get_first_line(node), node.end_lineno or 0) for module, node in definitions]
    return "\n\n\n".join(filter(None, ["\n".join(imports), *sources])) + "\n"


def _find_imported_packages(module: PythonModule) -> set[str]:
    nodes = list(ast.walk(module.tree))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [module.resolve_import(node) for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


def build_single_file_task(package: str, original: FunctionDefinition, candidate: TaskCandidate) -> Task:
    function, (kind,) = candidate.function, candidate.initial
    candidate.checks = [check.replace(function.module.name, "solution") for check in candidate.checks]
    candidate.examples = [check.replace(function.module.name, "solution") for check in candidate.examples]
    row = FunctionRow(
        task_id=f"{package}/{original.key}",
        instruction=render_instruction(candidate, kind, SOLUTION_FILE, "solution"),
        entry_point=function.name,
        initial=candidate.build_initial_file(kind),
        reference=function.module.source,
        verifier="CHECKS = [\n" + "".join(f"    {check!r},\n" for check in candidate.checks) + f"]\n{RUN_CHECKS}",
        invalid=tuple(function.replace_in_module(mutant.source) for mutant in candidate.panel),
        group=original.key,
    )
    task, provenance = build_function_task(row, Environment()), candidate.build_provenance(kind)
    return task.replace(module=original.module.name, checks=len(candidate.checks), provenance=provenance)
