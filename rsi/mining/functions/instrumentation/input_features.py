"""Extracts the features of arguments that a precondition might exclude, as short phrases such as "n: zero"."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from typing import Any

SEQUENCE_TYPES = (list, tuple, range)
SIZED_TYPES = (*SEQUENCE_TYPES, str, bytes, dict, set, frozenset)


def extract_input_features(arguments: dict[str, Any]) -> set[str]:
    features = {f"{name}: {feature}" for name, value in arguments.items() for feature in _iterate_value_features(value)}
    return features | {feature for pair in combinations(arguments.items(), 2) for feature in _describe_relation(*pair)}


def _iterate_value_features(value: Any, depth: int = 0) -> Iterator[str]:
    if type(value) in (int, float):
        yield "negative" if value < 0 else "zero" if value == 0 else "at most one" if value <= 1 else "above one"
    elif type(value) in SIZED_TYPES and not value:
        yield "empty"
    elif type(value) in (str, bytes):
        yield from _iterate_text_features(value if isinstance(value, str) else value.decode("latin-1"))
    elif type(value) in SIZED_TYPES and depth < 3:
        items = list(value[:100] if type(value) in SEQUENCE_TYPES else value)
        elements = items + list(value.values()) if isinstance(value, dict) else items
        yield from (f"item {feature}" for item in elements for feature in _iterate_value_features(item, depth + 1))
        if type(value) in SEQUENCE_TYPES:
            yield from _iterate_sequence_features(items)
        if type(value) is tuple or (depth and type(value) is list):  # likely a record or a row
            yield f"length {len(items)}"


def _iterate_text_features(text: str) -> Iterator[str]:
    shape = re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", re.sub("[0-9]+", "9", text)))
    if re.fullmatch("[aA ]+", shape):
        yield from (f"has {character!r}" for character in set(shape))
        if shape != " ".join(shape.split()):
            yield "stray spaces"
    else:  # it has a format, such as a version or a date, in which the number of digits and letters may matter
        yield "shape " + re.sub("[a-z]", "a", re.sub("[A-Z]", "A", re.sub("[0-9]", "9", text)))


def _iterate_sequence_features(items: list[Any]) -> Iterator[str]:
    if len(items) == 1:
        yield "single"
    if all(type(item) in (int, float, str, bytes, tuple) for item in items):
        with suppress(TypeError):
            if items != sorted(items):
                yield "unsorted"
            if len(set(items)) < len(items):
                yield "repeats"
    if len({len(item) for item in items if type(item) in SEQUENCE_TYPES}) > 1:
        yield "ragged"


def _describe_relation(first: tuple[str, Any], second: tuple[str, Any]) -> Iterator[str]:
    """Yield how two (name, value) arguments compare by value or length, such as `n < len(items)`."""
    if all(type(value) in (int, float, *SIZED_TYPES) for _, value in (first, second)):
        (a, x), (b, y) = ((f"len({n})", len(v)) if type(v) in SIZED_TYPES else (n, v) for n, v in (first, second))
        yield f"{a} {'<' if x < y else '>' if x > y else '=='} {b}"
