"""Generates values that differ slightly from a literal."""

import string
from random import Random
from typing import Any

ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)


def mutate_value(value: Any, rng: Random) -> list[Any]:
    """Return distinct values of the same type that are close to `value`, which is not modified. May be empty."""
    mutate = _MUTATORS.get(type(value))
    distinct = {repr(other): other for other in mutate(value, rng) if other != value} if mutate else {}
    return list(distinct.values())


def _mutate_int(value: int, rng: Random) -> list[int]:
    return [value + 1, value - 1, value + rng.randint(2, 9), value * 2, value // 2, 0, 1, -value]


def _mutate_float(value: float, rng: Random) -> list[float]:
    mutations = [value + 1, value - 1, value / 2, value * 2, round(value * rng.uniform(0.5, 1.5), 3), 0.0, -value]
    return [other for other in mutations if abs(other) < float("inf")]


def _mutate_str(value: str, rng: Random) -> list[str]:
    if not value:
        return ["a", " "]
    index = rng.randrange(len(value))
    alphabet = next((alphabet for alphabet in ALPHABETS if value[index] in alphabet), value)
    replaced = value[:index] + rng.choice(alphabet) + value[index + 1 :]
    return [replaced, *_resize_sequence(value, index), value[::-1], value.swapcase()]


def _mutate_bytes(value: bytes, rng: Random) -> list[bytes]:
    return [other.encode("latin-1", "replace") for other in _mutate_str(value.decode("latin-1"), rng)]


def _resize_sequence(value: Any, index: int) -> list[Any]:
    """Return shorter and longer copies of `value`, including those that drop or repeat the item at `index`."""
    return [
        value[:index] + value[index + 1 :],
        value[: index + 1] + value[index:],
        value[:-1],
        value[:1],
        value[:0],
        value * 2,
    ]


def _mutate_list(value: list[Any], rng: Random) -> list[list[Any]]:
    if not value:
        return [[0]]
    index = rng.randrange(len(value))
    changed = [[*value[:index], item, *value[index + 1 :]] for item in _sample_mutations(value[index], rng)]
    longer = [[*value, item] for item in _sample_mutations(value[-1], rng)]
    return [*changed, *longer, *_resize_sequence(value, index), value[::-1], rng.sample(value, len(value))]


def _mutate_tuple(value: tuple[Any, ...], rng: Random) -> list[tuple[Any, ...]]:
    return [tuple(other) for other in _mutate_list(list(value), rng)]


def _mutate_set(value: set[Any] | frozenset[Any], rng: Random) -> list[Any]:
    # Sorted, because a set's own order changes from one process to the next.
    return [type(value)(other) for other in _mutate_list(sorted(value, key=repr), rng)]


def _mutate_dict(value: dict[Any, Any], rng: Random) -> list[dict[Any, Any]]:
    if not value:
        return [{"a": 0}]
    key = rng.choice(list(value))
    changed = [{**value, key: item} for item in _sample_mutations(value[key], rng)]
    larger = [{**value, other: value[key]} for other in _sample_mutations(key, rng)]
    return [*changed, *larger, {other: item for other, item in value.items() if other != key}, {}]


def _sample_mutations(value: Any, rng: Random) -> list[Any]:
    mutations = mutate_value(value, rng)
    return rng.sample(mutations, min(2, len(mutations)))


_MUTATORS: dict[type, Any] = {
    bool: lambda value, rng: [not value],
    int: _mutate_int,
    float: _mutate_float,
    str: _mutate_str,
    bytes: _mutate_bytes,
    list: _mutate_list,
    tuple: _mutate_tuple,
    set: _mutate_set,
    frozenset: _mutate_set,
    dict: _mutate_dict,
}
