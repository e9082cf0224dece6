"""Collects each function's inputs by running the repository's tests and doctests once under the call recorder."""

import ast
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, chain

from rsi.environments.project import PythonProject
from rsi.mining.functions.batching import bisect_on_failure, map_in_batches
from rsi.mining.functions.call_cases import CallCase, extract_doctest_cases
from rsi.mining.functions.function_selection import FunctionDefinition
from rsi.mining.functions.instrumentation.call_recorder import select_diverse_items
from rsi.mining.functions.instrumentation.protocol import RecordedCalls
from rsi.mining.functions.instrumentation_client import InstrumentationClient
from rsi.mining.functions.pytest_inlining import SnippetExtractor
from rsi.mining.functions.task_candidate import TaskCandidate, TracedCheck
from rsi.programs.python_modules import Definition

SNIPPETS_PER_FORK = 50
GROUPS_PER_JOB = 16
SnippetGroup = tuple[tuple[int, str], ...]


def collect_inputs(
    client: InstrumentationClient, project: PythonProject, functions: Sequence[FunctionDefinition]
) -> list[TaskCandidate]:
    """Run the project's doctests and tests; return a candidate per function with the inputs that reach it."""
    doctests = {case.code: case for case in _iterate_doctest_cases(project)}
    files = [list(doctests), *SnippetExtractor(project.tests).extract_snippets_by_file()]
    candidates = []
    for function, (visits, calls) in zip(functions, record_function_calls(client, functions, files), strict=True):
        seeds = extract_doctest_cases(function.docstring, function.module)
        reaching = [doctests[code] for code, _ in visits if code in doctests and function.name in code]
        tests = [(code, arcs) for code, arcs in visits if code not in doctests]
        indirect_cases = [case for case in reaching if case not in seeds] + calls
        candidates.append(TaskCandidate(function, function.docstring, seeds, indirect_cases, tests))
    return candidates


def record_function_calls(
    client: InstrumentationClient, functions: Sequence[FunctionDefinition], files: list[list[str]]
) -> Iterator[tuple[list[TracedCheck], list[CallCase]]]:
    """Yield, for each of `functions`, the snippets of `files` that reach it and the calls that it received."""
    snippets: list[str] = []
    groups: list[SnippetGroup] = []
    for file in files:
        groups += batched(enumerate(file, len(snippets)), SNIPPETS_PER_FORK, strict=False)
        snippets += file
    targets = [function.target for function in functions]

    def record_groups(batch: list[SnippetGroup]) -> list[dict[str, RecordedCalls]]:
        return [client.record_calls({"targets": targets, "groups": batch})]

    record = partial(bisect_on_failure, function=record_groups, on_failure=lambda group, error: {})
    responses = list(chain(*map_in_batches(record, groups, client.sandbox.workers, size=GROUPS_PER_JOB)))
    for function in functions:
        recorded = [response[function.key] for response in responses if function.key in response]
        visits = sorted(chain(*(entry["visits"] for entry in recorded)))
        calls = sorted(chain(*(entry["calls"] for entry in recorded)), key=repr)
        reaching = [(snippets[index], arcs) for _, index, arcs in select_diverse_items(visits)]
        received = [call for _, call, _ in select_diverse_items(calls)]
        yield reaching, list(dict.fromkeys(CallCase(c["setup"], c["call"], tuple(c["observed"])) for c in received))


def _iterate_doctest_cases(project: PythonProject) -> Iterator[CallCase]:
    for module in project.modules:
        for node in ast.walk(module.tree) if ">>>" in module.source else ():
            if isinstance(node, ast.Module | ast.ClassDef | Definition):
                yield from extract_doctest_cases(ast.get_docstring(node) or "", module)
