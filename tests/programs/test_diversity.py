import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.programs.diversity import distance, features
from rsi.programs.mutants import mutants
from rsi.programs.refactorings import generate_refactorings
from tests.support.sample_programs import COUNTERS

STUB = "def f(a, b):\n    pass\n"


def measure_distance(first, second, around=""):
    before = around + STUB
    return distance(*(features(before, before.replace("pass", body), "python") for body in (first, second)))


@pytest.mark.parametrize("copy", ["return b + 'x'", 'return (a  +  "x")  # why', "'Doc.'\n    return a + 'x'"])
def test_features_ignores_names_comments_and_formatting(copy):
    assert measure_distance("return a + 'x'", copy) == 0


@pytest.mark.parametrize("other", ["return a + 1", "return a - 2", "return 1 - a", "yield a - 1"])
def test_features_reflects_operators_literals_order_and_node_types(other):
    assert 0 < measure_distance("return a - 1", other) < 1


def test_features_ignores_unchanged_code():
    assert measure_distance("return a - 1", "return [a]") == measure_distance(
        "return a - 1", "return [a]", around=COUNTERS["python"]
    )


def test_features_is_not_empty_for_a_deletion():
    assert features("a = 1\nb()\n", "a = 1\n", "python")


def test_distance_is_none_after_a_parse_error():
    assert measure_distance("return a", "return (a") is None


@pytest.mark.parametrize("language", COUNTERS)
def test_features_supports_every_language(language):
    source = COUNTERS[language]
    original = features("", source, language)
    assert distance(original, features("", source.replace("limit", "bound"), language)) == 0
    assert 0 < distance(original, features("", source.replace("x > limit", "x >= limit"), language)) < 0.6


@given(*[st.frozensets(st.sampled_from("abcde"))] * 3)
def test_distance_is_a_metric(a, b, c):
    assert (distance(a, b) == 0) == (a == b)
    assert distance(a, b) == distance(b, a) <= 1
    assert distance(a, c) <= distance(a, b) + distance(b, c) + 1e-12


def test_features_reflects_a_change_in_a_multiline_string():
    before = 'text = """a\nb\nc"""\n'
    assert features(before, before.replace("b", "x"), "python")


@pytest.mark.parametrize("header", ["lazy import json\n", "lazy from a.b import c\n", "y = {**a for a in b}\n"])
def test_features_mutants_and_rewrites_ignore_a_parse_error_elsewhere(header):
    source, lines = COUNTERS["python"], (2, 11)
    assert features(header, header + source, "python") == features("", source, "python")
    expected = [header + mutant.source for mutant in mutants(source, "python")]
    assert [mutant.source for mutant in mutants(header + source, "python", lines=lines)] == expected
    rewritten = generate_refactorings(header + source, "python", lines=lines)
    assert rewritten and all(rewrite.startswith(header) for rewrite in rewritten)


def test_features_accepts_a_change_that_adds_a_lazy_import():
    assert features(STUB, "lazy import json\n" + STUB.replace("pass", "return json.loads(a)"), "python")
