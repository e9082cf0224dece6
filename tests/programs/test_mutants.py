import ast
import contextlib
import inspect
import shlex
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.programs.mutants import mutants
from rsi.programs.syntax import detect_language, diff_sequences, expand_to_functions, find_changed_lines, parse_source
from tests.support.sample_programs import COUNTERS, LOOPS


@pytest.mark.parametrize("language", COUNTERS)
def test_mutants_are_varied_and_parse_in_every_language(language):
    generated = mutants(COUNTERS[language], language, limit=100)
    assert {"comparison", "number", "negate_condition", "drop_statement"} <= {mutant.operator for mutant in generated}
    assert len({COUNTERS[language], *(mutant.source for mutant in generated)}) == len(generated) + 1
    for mutant in generated:
        assert not parse_source(mutant.source, language).root_node.has_error
        assert "1 + 1 < 3" in mutant.source  # the comment


@pytest.mark.parametrize("module", [shlex, textwrap])
def test_mutants_of_real_code_compile(module):
    source = Path(inspect.getfile(module)).read_text(encoding="utf-8")
    generated = mutants(source, "python", limit=60)
    assert len(generated) == 60
    for mutant in generated:
        compile(mutant.source, "mutant", "exec")


def test_mutants_preserve_comments_annotations_and_messages():
    source = (
        '@cache(2)\ndef f(x: Literal[1]) -> Literal["a"]:\n    """Doc 1 + 1."""\n    y: Literal[2]\n'
        '    msg = "bad " + "x"\n    assert x, "text"\n    warnings.warn("old", 2)\n    raise KeyError("no " + msg)\n'
    )
    generated = mutants(source, "python", limit=100)
    assert {mutant.line for mutant in generated} == {7, 8}
    assert {mutant.operator for mutant in generated} == {"drop_statement", "wrong_exception"}


def test_mutants_uses_several_operators_on_a_delegating_function():
    generated = mutants("def take(n, items):\n    return list(islice(items, n))\n", "python", limit=5)
    assert len({mutant.operator for mutant in generated}) == 5


def test_mutants_is_deterministic_and_a_higher_limit_appends():
    first = mutants(COUNTERS["python"], "python", seed=1, limit=8)
    assert first[:3] == mutants(COUNTERS["python"], "python", seed=1, limit=3)
    assert first != mutants(COUNTERS["python"], "python", seed=2, limit=8)


def test_mutants_changes_only_the_given_lines_after_multibyte_text():
    before, inside, after = "a = 'é' * 2\n", "def f(x):\n    return 'ü' * (x + 1)\n", "b = 3\n"
    generated = mutants(before + inside + after, "python", lines=(2, 3), limit=100)
    assert generated
    assert all(m.source.startswith(before) and m.source.endswith(after) and m.line == 3 for m in generated)


class LineCounter(ast.NodeTransformer):
    def visit_While(self, node):
        node.body.insert(0, ast.parse("next(ticks)").body[0])
        return self.generic_visit(node)


@pytest.mark.parametrize("source", LOOPS)
def test_mutants_of_loops_terminate(source):
    generated = mutants(source, "python", limit=100)
    assert generated
    for mutant in generated:
        names = {"ticks": iter(range(5000))}
        exec(compile(LineCounter().visit(ast.parse(mutant.source)), "mutant", "exec"), names)
        with contextlib.suppress(ArithmeticError, AttributeError, LookupError, TypeError):
            names["f"](37)
        assert next(names["ticks"], None) is not None


def test_detect_language_uses_the_suffix():
    assert [detect_language(path) for path in ("a/b.py", "x.TS", "lib.rs", "go")] == [
        "python",
        "typescript",
        "rust",
        None,
    ]


@pytest.mark.parametrize(
    ("after", "lines"), [("a\nb\nc\n", None), ("a\nx\nc\n", (2, 2)), ("x\nb\ny\nz\n", (1, 4)), ("a\nc\n", (1, 2))]
)
def test_find_changed_lines_spans_the_difference(after, lines):
    assert find_changed_lines("a\nb\nc\n", after) == lines


def test_expand_to_functions_covers_the_enclosing_function():
    assert expand_to_functions("x = 1\nclass A:\n    def f(self):\n        a\n        b\n", "python", (4, 4)) == (3, 5)


@given(st.lists(st.sampled_from("abc")), st.lists(st.sampled_from("abc")))
def test_diff_sequences_transforms_old_into_new(old, new):
    patched = list(old)
    for gone, instead in reversed(diff_sequences(old, new)):
        patched[gone.start : gone.stop] = new[instead.start : instead.stop]
    assert patched == new
