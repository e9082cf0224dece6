import pytest

from rsi.programs.refactorings import generate_refactorings
from rsi.programs.syntax import parse_source
from tests.support.sample_programs import COUNTERS, LOOPS

PROGRAMS = [
    *LOOPS,
    "def f(n):\n    return [i + 1 for i in range(n) if i % 2 == 0 and i not in (2, 4)][1::2]\n",
    "def f(n):\n    return [i * j for i in range(n) for j in {k for k in range(3)} if i > j]\n",
    "def f(n):\n    return 'big' if n > 5 or n is None else -n ** 2 + 1\n",
    "def f(n):\n    return n % 3 or tuple(sorted(set(str(n)), key=ord))\n",
    "def f(n):\n    a = b = []\n    a += [n]\n    return b, a.pop() < len(a), 1 < n < 5\n",
    "def f(n):\n\tfor a, b in (1, 2), (3, 4):\n\t\t# why\n\t\tif a == n: continue\n\t\tn -= 1\n\treturn n and b\n",
    "def f(n):\n    for i in range(n):\n        if i == 4:\n            break\n    else:\n        return '''a\n b'''\n",
    "def f(n):\n    if n == 1:\n        return 7\n    elif n < 4:\n        return 8\n    else:\n        return 9\n",
]


def collect_results(source):
    names = {}
    exec(source, names)
    return [names["f"](n) for n in range(12)]


@pytest.mark.parametrize("source", PROGRAMS)
def test_generate_refactorings_preserves_behaviour(source):
    generated = generate_refactorings(source, "python", limit=30)
    assert generated
    assert generated == generate_refactorings(source, "python", limit=30)
    for rewrite in generated:
        assert collect_results(rewrite) == collect_results(source), rewrite


@pytest.mark.parametrize("language", COUNTERS)
def test_generate_refactorings_parses_in_every_language(language):
    generated = generate_refactorings(COUNTERS[language], language)
    assert len(generated) >= 3
    assert not any(parse_source(rewrite, language).root_node.has_error for rewrite in generated)


def test_generate_refactorings_changes_only_the_given_lines():
    other = "\n\ndef g(x):\n    return x < 1\n"
    generated = generate_refactorings(other + LOOPS[0] + other, "python", lines=(5, 10))
    assert generated and all(rewrite.startswith(other) and rewrite.endswith(other) for rewrite in generated)
