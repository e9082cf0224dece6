"""Comparison and formatting of literal call results."""

import ast
import math
import warnings
from functools import lru_cache

MAX_VALUE_CHARS = 300  # characters of a call or a result that still read well in a test
# Models write invalid escapes, and Python would report each on the user's terminal.
warnings.filterwarnings("ignore", module="<agent>")


@lru_cache(maxsize=20_000)
def canonicalize_literal(source: str) -> str | None:
    """Return a key that equal literals share (floats to six digits), or None if `source` is no finite literal."""
    try:
        return _build_key(ast.literal_eval(ast.parse(source, "<agent>", "eval")))
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError:
        return None


def format_expected_value(source: str) -> str | None:
    """Return the expression to compare with, or None for floats nested deeper than `pytest.approx` supports."""
    tree = ast.parse(source, "<agent>", "eval")
    if not any(isinstance(node, ast.Constant) and isinstance(node.value, float) for node in ast.walk(tree)):
        return source
    containers = [node for node in ast.walk(tree) if isinstance(node, ast.List | ast.Tuple | ast.Dict | ast.Set)]
    is_flat = len(containers) <= 1 and not isinstance(tree.body, ast.Set)
    return f"pytest.approx({source})" if is_flat else None


def _build_key(value: object) -> str:
    """Return canonical text for comparing literals, with sets and dicts sorted and fractions at 6 digits."""
    match value:
        case int():
            return str(int(value))
        case float() if math.isfinite(value):
            rounded = value if value.is_integer() else float(f"{value:.6g}")
            return str(int(rounded)) if rounded.is_integer() else str(rounded)
        case list() | tuple():
            return f"{type(value).__name__}({','.join(map(_build_key, value))})"
        case set() | dict():
            items = value.items() if isinstance(value, dict) else value
            return f"{type(value).__name__}({','.join(sorted(map(_build_key, items)))})"
        case str() | bytes() | None:
            return repr(value)
    raise ValueError(f"value={value!r} is not a finite literal")
