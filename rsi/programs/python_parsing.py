"""Parsing of Python source that may be invalid."""

import ast
import warnings

_FILENAME = "<untrusted>"
# Benchmarks and generated code are full of invalid escapes. `catch_warnings` is not thread-safe, so this is global.
warnings.filterwarnings("ignore", module=_FILENAME)


def parse_or_empty(source: str) -> ast.Module:
    """Return the syntax tree of `source`, or an empty module if it does not parse."""
    try:
        return ast.parse(source, _FILENAME)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return ast.Module(body=[], type_ignores=[])
