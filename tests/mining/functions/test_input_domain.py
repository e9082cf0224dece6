import pytest

from rsi.mining.functions.input_domain import (
    InputDomain,
    has_preconditions,
    is_order_unspecified,
    is_result_unspecified,
)
from rsi.mining.functions.instrumentation.input_features import extract_input_features
from rsi.mining.functions.instrumentation.protocol import RecordedCheck


def make_check(raised=None, explicit=False, **arguments):
    numbers = {name: value for name, value in arguments.items() if isinstance(value, int)}
    features = sorted(extract_input_features(arguments))
    return RecordedCheck(
        features=features, numbers=numbers, raised=raised, raised_explicitly=explicit, check="", arcs=[]
    )


@pytest.mark.parametrize(
    ("docstring", "seed", "variation", "expected"),
    [
        ("Doc.", {"n": 3}, {"n": 7}, True),
        ("Doc.", {"n": 3}, {"n": -3}, False),
        ("A negative n counts from the end.", {"n": 3}, {"n": -3}, True),
        ("n must not be negative.", {"n": 3}, {"n": -3}, False),
        ("n is between 2 and 12.", {"n": 11}, {"n": 13}, False),
        ("n must be even.", {"n": 4}, {"n": 5}, False),
        ("Doc.", {"xs": [1, 2]}, {"xs": []}, False),
        ("Gives 0 for an empty list.", {"xs": [1, 2]}, {"xs": []}, True),
        ("Doc.", {"xs": [1, 2]}, {"xs": [2, 1]}, True),
        ("Takes a sorted list.", {"xs": [1, 2]}, {"xs": [2, 1]}, False),
        ("Doc.", {"low": 2, "high": 5}, {"low": 6, "high": 5}, False),
        ("Doc.", {"a": [2, 3], "b": [4, 5]}, {"a": [2, 3, 4], "b": [4, 5]}, False),
        ("Doc.", {"version": "1.2.3"}, {"version": "1.7.3"}, True),
        ("Doc.", {"version": "1.2.3"}, {"version": "1..3"}, False),
        ("Doc.", {"colour": "#ff8000"}, {"colour": "#f8000"}, False),
    ],
)
def test_contains_input_accepts_only_documented_variations(docstring, seed, variation, expected):
    assert InputDomain(docstring, [make_check(**seed)]).contains_input(make_check(**variation)) == expected


def test_contains_input_accepts_only_documented_explicit_exceptions():
    domain = InputDomain("Raises ValueError for a bad n.", [make_check(n=3)])
    assert domain.contains_input(make_check(raised="ValueError", explicit=True))
    assert not domain.contains_input(make_check(raised="ValueError"))
    assert not domain.contains_input(make_check(raised="TypeError", explicit=True))


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        ("The commonest item. If several tie, any of them may be returned.", True),
        ("Return any pair of indices whose items add up to target.", True),
        ("Return an index of x.", True),
        ("A shortest path from a to b.", True),
        ("The winner. Ties are broken arbitrarily.", True),
        ("It is unspecified which duplicate is kept.", True),
        ("The shortest path. Ties go to the first.", False),
        ("Whether any of them is negative.", False),
        ("Return the keys in any order.", False),
    ],
)
def test_is_result_unspecified_detects_several_allowed_results(docstring, expected):
    assert is_result_unspecified(docstring) == expected


def test_is_order_unspecified_and_has_preconditions_read_the_docstring():
    assert is_order_unspecified("The keys, in no particular order.")
    assert not is_order_unspecified("The keys, in order.")
    assert has_preconditions("The text must be a valid date.")
    assert not has_preconditions("The count must be positive.")
