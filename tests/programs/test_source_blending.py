import pytest

from rsi.programs.mutants import mutants
from rsi.programs.source_blending import blend_sources
from rsi.programs.syntax import parse_source
from tests.programs.test_refactorings import PROGRAMS
from tests.support.sample_programs import COUNTERS

SOURCES = [
    *PROGRAMS,
    "calls = 0\ndef f(n):\n    '''Doc.\n\n    More.'''\n    global calls\n    calls += 1\n    return calls + n\n",
    "class A:\n  @staticmethod\n  def g(n):  # é\n    return ('é', \\\n n + 1)\nclass B:\n  def g(n): ...\nf = A.g",
    "def f(n): return n + 1\r\n",
    "LIMIT = 3\ndef f(n):\n    return min(n, LIMIT)\n",
    "def f(n, step=2):\n    def g():\n        nonlocal n\n        n += step\n    g()\n    return n\n",
]


def collect_results(source):
    names = {}
    exec(source, names)
    results = [names["f"].__doc__]
    for n in range(8):
        try:
            results.append(names["f"](n))
        except Exception as error:
            results.append(isinstance(error, NameError) or type(error))
    return results


@pytest.mark.parametrize("after", SOURCES)
@pytest.mark.parametrize("branches", [True, False])
def test_blend_sources_preserves_the_behaviour_of_the_selected_version(after, branches):
    limit = 0 if "while" in after else 6  # a mutant of a `while` loop may not terminate
    for before in ["def f(n): ...", *(mutant.source for mutant in mutants(after, "python", limit=limit))]:
        for fixed, expected in ((True, after), (False, before)):
            blend = blend_sources(before, after, "python", fixed=fixed, branches=branches)
            assert collect_results(blend) == collect_results(expected), blend


@pytest.mark.parametrize("language", COUNTERS)
def test_blend_sources_gives_two_programs_that_differ_only_in_the_condition(language):
    after = COUNTERS[language]
    before = after.replace("x > limit", "x >= limit")
    fixed, unfixed = (blend_sources(before, after, language, fixed=fixed) for fixed in (True, False))
    assert fixed != unfixed
    assert fixed.replace("0 < 1", "1 < 0") == unfixed
    assert "x > limit" in fixed and "x >= limit" in fixed
    assert not parse_source(fixed, language).root_node.has_error


def test_blend_sources_keeps_lines_outside_functions_as_comments():
    assert "# LIMIT = 4" in blend_sources("LIMIT = 3\n", "LIMIT = 4\n", "python", fixed=False)
