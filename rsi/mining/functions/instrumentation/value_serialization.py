"""Serializes a value as a Python expression."""

import math
import pickle
import sys
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType
from typing import Any

from .fork_runner import CHECK_MODULE

ATOMIC_TYPES = (type(None), bool, int, str, bytes)
MAX_SOURCE_CHARACTERS = 1500
MAX_ITEMS = 100


def value_to_source(value: Any, imports: set[str]) -> str:
    """Return an expression for `value` and add the modules that it needs to `imports`. Raise if there is none."""
    text = _serialize_value(value, imports)
    if len(text) > MAX_SOURCE_CHARACTERS:
        raise ValueError(f"the source of value has {len(text)} characters, more than {MAX_SOURCE_CHARACTERS}")
    return text


def _serialize_value(value: Any, imports: set[str]) -> str:
    value_type = type(value)
    if value_type in (*ATOMIC_TYPES, range, slice, bytearray, complex):
        return repr(value)
    if value_type is float:
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if value_type in (dict, list, tuple, set, frozenset):
        return _serialize_container(value, imports)
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        with suppress(AttributeError, KeyError):
            return _serialize_by_name(value, imports)
    imports.add("pickle")
    return f"pickle.loads({pickle.dumps(value, protocol=4)!r})"


def _serialize_container(value: Any, imports: set[str]) -> str:
    if len(value) > MAX_ITEMS:
        raise ValueError(f"value has {len(value)} items, more than {MAX_ITEMS}")
    if isinstance(value, dict):
        entries = (": ".join(value_to_source(part, imports) for part in entry) for entry in value.items())
        return "{" + ", ".join(entries) + "}"
    items = [value_to_source(item, imports) for item in value]
    if isinstance(value, list):
        return f"[{', '.join(items)}]"
    if isinstance(value, tuple):
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    braces = "{" + ", ".join(sorted(items)) + "}" if items else ""
    return braces if items and isinstance(value, set) else f"{type(value).__name__}({braces})"


def _serialize_by_name(value: Any, imports: set[str]) -> str:
    module, name = value.__module__, value.__qualname__
    if module == CHECK_MODULE or getattr(sys.modules[module], name) is not value:
        raise KeyError(name)
    if module == "builtins":
        return str(name)
    imports.add(module)
    return f"{module}.{name}"


def format_imports(imports: set[str]) -> list[str]:
    return [f"import {module}" for module in sorted(imports)]
