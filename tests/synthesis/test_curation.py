import ast
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.synthesis.curation.assertions import extract_expected_results, extract_instruction_examples
from rsi.synthesis.curation.deduplication import deduplicate_suite
from rsi.synthesis.curation.input_generation import extract_call_features, generate_nearby_calls
from rsi.synthesis.curation.literals import canonicalize_literal, format_expected_value
from rsi.synthesis.curation.pytest_files import filter_tests, list_test_cases
from rsi.tasks.suite import Suite

LITERALS = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=5,
)
TEST_SOURCE = """\
import pytest

import solution

ROWS = [([1], 1), pytest.param([], 0, id="empty")]


@pytest.mark.parametrize("items, total", ROWS)
def test_rows(items, total):
    assert solution.f(items) == total


# About order.
class TestOrder:
    def test_sorted(self):
        items = [2, 1]
        result = f(items, key=lambda x: -x)
        assert sorted(result) == [1, 2]


def test_others(fixture):
    assert pytest.approx(0.5) == f(1.5)
    assert not f("")
    assert f(fixture) == 1
    assert f(3) in (1, 2)
"""


def test_extract_expected_results_resolves_parameters_and_variables_and_keeps_wrapping_calls():
    actual = [
        expectation
        for case in list_test_cases(Suite.from_files({"test_f.py": TEST_SOURCE}))
        for expectation in extract_expected_results(case, "f")
    ]
    expected = {
        "f([1])": "1",
        "f([])": "0",
        "sorted(f([2, 1], key=lambda x: -x))": "[1, 2]",
        "f(1.5)": "0.5",
        "f('')": "False",
    }
    assert actual == [(call, canonicalize_literal(result)) for call, result in expected.items()]


@pytest.mark.parametrize(
    ("text", "call", "result"),
    [
        (">>> f(1)\n[2]", "f(1)", "[2]"),
        ("    >>> xs = [1]\n    >>> list(f(xs))\n    [2]\n", "list(f([1]))", "[2]"),
        (">>> f('a)') == 2\n", "f('a)')", "2"),
        ("* f([1, 2]) => true", "f([1, 2])", "True"),
        ("So `f(1)` returns `'x'`.", "f(1)", "'x'"),
        ("f(-1)  # returns 2.5", "f(-1)", "2.5"),
        ("f(1) ➞ (1, 2)", "f(1)", "(1, 2)"),
        ("f(1) is an error\n2", "f(1)", "no literal"),
    ],
)
def test_extract_instruction_examples_reads_doctests_and_prose(text, call, result):
    assert extract_instruction_examples(f"def f(x):\n{text}", "f") == [(call, canonicalize_literal(result))]


@given(st.text("f()[]'\",=>1 \n#`", max_size=60))
def test_extract_instruction_examples_returns_valid_python_for_any_text(text):
    for expectation in extract_instruction_examples(text, "f"):
        ast.parse(expectation.call)


@given(LITERALS, LITERALS)
def test_canonicalize_literal_returns_equal_keys_only_for_equal_values(value, other):
    assert (canonicalize_literal(repr(value)) == canonicalize_literal(repr(other))) == (value == other)


def test_canonicalize_literal_and_format_expected_value_approximate_or_reject_floats():
    assert canonicalize_literal("0.30000000000000004") == canonicalize_literal("0.3")
    assert [format_expected_value(text) for text in ("2", "[0.5]", "[[0.5]]")] == ["2", "pytest.approx([0.5])", None]
    assert canonicalize_literal("1e999") is None


@given(LITERALS, st.integers(0, 9))
def test_generate_nearby_calls_changes_exactly_one_argument(value, seed):
    for call in generate_nearby_calls(f"list(f('é', n={value!r}))", "f", Random(seed)):
        inner = ast.parse(call).body[0].value.args[0]
        first, second = ast.literal_eval(inner.args[0]), ast.literal_eval(inner.keywords[0].value)
        assert (first == "é") != (second == value)


def test_extract_call_features_distinguishes_sign_emptiness_and_character_class():
    known = extract_call_features("f([1, 2], 'ab')", "f")
    assert extract_call_features("f([7, 3, 9], 'z')", "f") <= known
    for call in ("f([-1, 2], 'ab')", "f([], 'ab')", "f([1, 2], 'A')", "f([1.5, 2], 'ab')"):
        assert not extract_call_features(call, "f") <= known


def test_filter_tests_removes_an_emptied_class_and_its_comment():
    suite = filter_tests(Suite.from_files({"test_f.py": TEST_SOURCE}), lambda case: case.owner is None)
    assert [case.node.name for case in list_test_cases(suite)] == ["test_rows", "test_others"]
    assert "rder" not in suite.files["test_f.py"]


def test_deduplicate_suite_merges_files_only_without_conflicting_definitions():
    def build_suite(*limits):
        return Suite.from_files(
            {
                f"test_{n}.py": f"LIMIT = {limit}\n\n\ndef test_it():\n    assert f({n}) < LIMIT\n"
                for n, limit in enumerate(limits)
            }
        )

    assert deduplicate_suite(build_suite(1, 2)) == build_suite(1, 2)
    joined = deduplicate_suite(build_suite(1, 1))
    assert [case.id for case in list_test_cases(joined)] == [
        "agent-tests/test_0.py::test_it",
        "agent-tests/test_0.py::test_it_2",
    ]
    assert joined.files["test_0.py"].count("LIMIT = 1") == 1
