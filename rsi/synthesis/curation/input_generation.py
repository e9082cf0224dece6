"""Generation of calls similar to those that agents wrote, and features that approximate the valid input domain."""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from random import Random

from rsi.programs.python_parsing import parse_or_empty
from rsi.programs.value_mutation import mutate_value
from rsi.synthesis.curation.assertions import find_entry_point_calls
from rsi.synthesis.curation.literals import MAX_VALUE_CHARS, canonicalize_literal


def generate_nearby_calls(call: str, entry_point: str, rng: Random) -> list[str]:
    """Return variants of `call` with one literal argument changed, in random order."""
    tree = parse_or_empty(call)
    calls = []
    for _, argument in _list_arguments(tree, entry_point):
        if canonicalize_literal(ast.unparse(argument)) is None:
            continue
        # The call came from `ast.unparse`, so it is one line; columns count bytes.
        before, after = call.encode()[: argument.col_offset], call.encode()[argument.end_col_offset :]
        for value in mutate_value(ast.literal_eval(argument), rng):
            text = f"{{{', '.join(sorted(map(repr, value)))}}}" if isinstance(value, set) and value else repr(value)
            calls.append(f"{before.decode()}{text}{after.decode()}")
    rng.shuffle(calls)
    return [call for call in calls if len(call) <= MAX_VALUE_CHARS]


@lru_cache(maxsize=20_000)
def extract_call_features(call: str, entry_point: str) -> frozenset[str]:
    """Return the types, signs, emptiness and character classes of each argument of `call`.

    A task seldom states its domain in machine-readable form. An input that adds no feature to those of the accepted
    inputs, such as a first negative number or a first empty list, is very likely in the domain.
    """
    features: set[str] = set()
    for position, argument in _list_arguments(parse_or_empty(call), entry_point):
        is_literal = canonicalize_literal(ast.unparse(argument))
        features.update(_extract_features(ast.literal_eval(argument), position) if is_literal else [f"{position} code"])
    return frozenset(features)


def collect_call_features(calls: Iterable[str], entry_point: str) -> frozenset[str]:
    return frozenset[str]().union(*(extract_call_features(call, entry_point) for call in calls))


def _list_arguments(tree: ast.AST, entry_point: str) -> Iterator[tuple[str, ast.expr]]:
    """Yield ("call index.position or keyword", expression) for each argument of the `entry_point` calls."""
    for number, call in enumerate(find_entry_point_calls(tree, entry_point)):
        yield from ((f"{number}.{position}", argument) for position, argument in enumerate(call.args))
        yield from ((f"{number}.{keyword.arg}", keyword.value) for keyword in call.keywords)


def _extract_features(value: object, position: str) -> Iterator[str]:
    """Yield labels for the type, sign, size and character classes of `value`, prefixed with `position`."""
    prefix = f"{position} {type(value).__name__}"
    match value:
        case bool() | None:
            yield prefix
        case int() | float():
            yield f"{prefix} {(value > 0) - (value < 0)}"
        case str():
            yield f"{prefix} {bool(value)}"
            for char in set(value):
                group = "a" if char.islower() else "A" if char.isupper() else "0" if char.isdigit() else char
                yield f"{position} char {group}"
        case list() | tuple() | set() | dict() | bytes():
            yield f"{prefix} {min(len(value), 2)}"
            for item in value:
                yield from _extract_features(item, f"{position} item")
            for item in value.values() if isinstance(value, dict) else ():
                yield from _extract_features(item, f"{position} value")
