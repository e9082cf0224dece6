"""Supports tests that compare a function with a reference copy: builds the copy, lints the tests, extracts inputs.

The copy exists only while mining. A task's verifier gets the tests' inputs with the recorded results, so there is no
reference for a solver to find.
"""

import ast
import copy
import re
import textwrap
from collections.abc import Iterator

from rsi.mining.functions.call_cases import CallCase, build_case_with_setup
from rsi.mining.functions.function_selection import FunctionDefinition
from rsi.programs.python_modules import Definition, find_free_names, parse_module


def get_reference_name(function: FunctionDefinition) -> str:
    return f"reference_{function.name}"


def append_reference_copy(function: FunctionDefinition, text: str) -> str:
    """Return the module with `text` substituted for `function`, followed by the original under its reference name."""
    node = copy.deepcopy(function.node)
    node.name, node.body = get_reference_name(function), node.body[-len(function.body) :]
    receivers = {*function.owners[-1:], *(argument.arg for argument in node.args.args[:1] if function.owners)}
    recursive = not function.owners and function.name in find_free_names(function.node)  # a local does not count
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and inner.id == function.name and recursive:
            inner.id = node.name
        elif isinstance(inner, ast.Attribute) and inner.attr == function.name and ast.unparse(inner.value) in receivers:
            inner.attr = node.name
    indent = function.module.lines[function.node.lineno - 1][: function.node.col_offset]
    return function.replace_in_module(f"{text}\n\n{textwrap.indent(ast.unparse(node), indent)}")


def find_test_weakness(function: FunctionDefinition, code: str) -> str | None:
    """Return a defect of the tests in `code` that static analysis finds, or None."""
    try:
        tree = parse_module(code)
    except (SyntaxError, ValueError) as error:
        return f"The file does not parse: {error}"
    tests = list(_iterate_tests(tree))
    called = {ast.unparse(node.func).rpartition(".")[2] for node in ast.walk(tree) if isinstance(node, ast.Call)}
    called |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and function.kind == "property"}
    for name in (function.name, get_reference_name(function)):
        if name not in called:
            return f"`{name}` is never called."
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and _is_constant(node.test):
            return f"`{ast.unparse(node)}` cannot fail."
    if len({ast.dump(ast.Module([*test.decorator_list, *test.body], [])) for test in tests}) < len(tests):  # type: ignore[list-item]
        return "Two tests are the same."
    return None


def extract_comparison_cases(function: FunctionDefinition, code: str) -> list[CallCase]:
    """Return a case for the left side of each asserted comparison in `code`, with its setup statements."""
    tree = parse_module(replace_reference_calls(function, code))
    shared = [node for node in tree.body if not _is_test(node)]
    cases = []
    for test in _iterate_tests(tree):
        preceding = list(shared)
        for node in [] if test.args.args else test.body:
            if not isinstance(node, ast.Assert):
                preceding.append(node)
            elif isinstance(node.test, ast.Compare):
                cases.append(build_case_with_setup(preceding, node.test.left))
    return cases


def replace_reference_calls(function: FunctionDefinition, code: str) -> str:
    """Return `code` with calls of the reference copy replaced by calls of `function`."""
    return re.sub(rf"\b{get_reference_name(function)}\b", function.name, code)


def _iterate_tests(tree: ast.Module) -> Iterator[Definition]:
    return (node for node in ast.walk(tree) if isinstance(node, Definition) and _is_test(node))


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, Definition) and node.name.startswith("test")


def _is_constant(test: ast.expr) -> bool:
    """Return whether the assertion cannot fail: a self-comparison, an expression without names, or an `or` of those."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or):
        return any(map(_is_constant, test.values))
    compares_itself = isinstance(test, ast.Compare) and ast.dump(test.left) == ast.dump(test.comparators[0])
    return compares_itself or not find_free_names(test)
