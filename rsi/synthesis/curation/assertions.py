"""Extraction of entry point calls and their expected results from tests and from a task's instruction."""

import ast
import builtins
import copy
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rsi.programs.python_parsing import parse_or_empty
from rsi.synthesis.curation.literals import MAX_VALUE_CHARS, canonicalize_literal
from rsi.synthesis.curation.pytest_files import PytestCase

Bindings = dict[str, ast.expr]

_DOCTEST = re.compile(r"^[ \t]*>>> (.+)\n(?=(.*))", re.M)
_STATED_RESULT = re.compile(r"`?\s*#?\s*(?:={1,3}>?|-+>|[→➞]|(?:should )?returns?|is|gives)\s*`?([^`\n]+)")


class ExpectedCallResult(NamedTuple):
    call: str  # an expression that needs no name but the entry point's, such as `sorted(f([2, 1]))`
    expected: str | None  # a key from `canonicalize_literal`, or None if no literal result is given


def extract_expected_results(case: PytestCase, entry_point: str) -> list[ExpectedCallResult]:
    """Return one result for each plain assertion in `case`, and for each row if it is parametrized."""
    constants: Bindings = {}
    for statement in case.module.body:
        _record_assignment(statement, constants)
    rows = _extract_parameter_rows(case.node, constants)
    return [result for row in rows for result in _extract_expectations(case.node.body, constants | row, entry_point)]


def extract_instruction_examples(instruction: str, entry_point: str) -> list[ExpectedCallResult]:
    """Return the doctests in `instruction`, and calls in its prose such as `f(2) => 4`."""
    statements = [
        f"assert ({source}) == {output.strip()}" if canonicalize_literal(output.strip()) else source
        for source, output in _DOCTEST.findall(instruction)
    ]
    for start in re.finditer(rf"(?<![\w.(]){re.escape(entry_point.partition('.')[0])}\s*\(", instruction):
        text = instruction[start.start() : start.start() + 2 * MAX_VALUE_CHARS]
        ends = (bracket.end() for bracket in re.finditer(r"\)", text))
        end = next((offset for offset in ends if parse_or_empty(text[:offset]).body), 0)
        match = _STATED_RESULT.match(text, end)
        result = match[1].strip().rstrip(".,;") if match else ""
        result = result.title() if result in ("true", "false") else result
        statements.append(f"assert {text[:end]} == {result if canonicalize_literal(result) else '_'}")

    examples: dict[str, str | None] = {}
    nodes = [node for statement in statements for node in parse_or_empty(statement).body]
    for call, expected in _extract_expectations(nodes, {}, entry_point):
        examples[call] = examples.get(call) or expected
    return [ExpectedCallResult(*example) for example in examples.items()]


def find_entry_point_calls(expression: ast.AST, entry_point: str) -> list[ast.Call]:
    """Return the calls in `expression` of the entry point function, or of its class and method."""
    names = entry_point.split(".")
    return [node for node in ast.walk(expression) if isinstance(node, ast.Call) and _get_callee(node) in names]


def _get_callee(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _extract_expectations(
    statements: Iterable[ast.stmt], bindings: Bindings, entry_point: str
) -> Iterator[ExpectedCallResult]:
    """Yield the entry-point calls and expected values that `statements` assert, updating `bindings`."""
    for statement in statements:
        _record_assignment(statement, bindings)
        if not isinstance(statement, ast.Assert) or not (test := _substitute_names(statement.test, bindings)):
            continue
        for call, expected in _split_assertion(test):
            if source := _format_standalone_call(call, entry_point):
                if isinstance(expected, ast.Call) and _get_callee(expected) == "approx" and expected.args:
                    expected = expected.args[0]
                yield ExpectedCallResult(source, canonicalize_literal(ast.unparse(expected)))
                break


def _split_assertion(test: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """Return the possible readings of `test` as (call, expected result)."""
    match test:
        case ast.Compare(left=left, ops=[ast.Eq() | ast.Is()], comparators=[right]):
            return [(left, right), (right, left)]
        case ast.UnaryOp(op=ast.Not(), operand=ast.Call() as call):
            return [(call, ast.Constant(False))]
        case ast.Call():
            return [(test, ast.Constant(True))]
    return []


def _format_standalone_call(expression: ast.expr, entry_point: str) -> str | None:
    """Return the source of `expression` if it is short, calls `entry_point` and needs no other global."""
    root, name = entry_point.partition(".")[0], entry_point.rpartition(".")[2]
    calls = find_entry_point_calls(expression, entry_point)
    for call in calls:
        if _get_callee(call) == root:
            call.func = ast.Name(root, ast.Load())  # rather than `module.root`
    nodes = list(ast.walk(expression))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local_names |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    is_standalone = all(node.id == root or node.id in local_names or hasattr(builtins, node.id) for node in names)
    source = ast.unparse(expression)
    return source if is_standalone and name in map(_get_callee, calls) and len(source) <= MAX_VALUE_CHARS else None


def _record_assignment(statement: ast.stmt, bindings: Bindings) -> None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            bindings[name] = _substitute_names(value, bindings) or ast.Name("_", ast.Load())


def _substitute_names(expression: ast.expr, bindings: Bindings) -> ast.expr | None:
    """Return a copy of `expression` with `bindings` substituted, or None if it is too large."""

    class Substitute(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return copy.deepcopy(bindings.get(node.id, node))

    try:
        result: ast.expr = Substitute().visit(copy.deepcopy(expression))
        return result if len(ast.unparse(result)) <= 20 * MAX_VALUE_CHARS else None
    except RecursionError:
        return None


def _extract_parameter_rows(test: ast.FunctionDef, constants: Bindings) -> list[Bindings]:
    """Return the bindings for each row of the first `parametrize` decorator, or one empty row without one."""
    for decorator in test.decorator_list:
        if isinstance(decorator, ast.Call) and _get_callee(decorator) == "parametrize" and len(decorator.args) >= 2:
            names = re.findall(r"\w+", ast.unparse(decorator.args[0]))
            rows = getattr(_substitute_names(decorator.args[1], constants), "elts", [])
            values = ([row] if len(names) == 1 else getattr(row, "elts", getattr(row, "args", [])) for row in rows)
            return [dict(zip(names, row, strict=False)) for row in values]
    return [{}]
