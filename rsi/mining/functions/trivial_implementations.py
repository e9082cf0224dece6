"""Generates trivial implementations of a function. A verifier that one of them passes tests nothing."""

import ast
from contextlib import suppress

from rsi.mining.functions.function_selection import FunctionDefinition
from rsi.programs.python_modules import find_free_names


def generate_trivial_implementations(function: FunctionDefinition, constant_statements: list[str]) -> list[str]:
    """Return sources of `function` whose body returns None or an argument, or is one of `constant_statements`."""
    if _is_trivial(function):
        return []
    statements = ["return None", *constant_statements, *(f"return {name}" for name in _list_parameters(function))]
    return [function.replace_body(statement) for statement in dict.fromkeys(statements)]


def _list_parameters(function: FunctionDefinition) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(function.node.args) if isinstance(node, ast.arg)]


def _is_trivial(function: FunctionDefinition) -> bool:
    """Return whether `function` itself returns an argument or a constant."""
    match function.body:
        case [ast.Return(value=ast.Name(id=name))]:
            return name in _list_parameters(function)
        case [ast.Return(value=ast.expr() as value)]:
            with suppress(ValueError, TypeError):
                ast.literal_eval(value)
                return True
    names = set().union(*map(find_free_names, function.body))
    imports = any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(function.node))
    return not (_list_parameters(function) or imports) and names.isdisjoint(function.module.bindings)
