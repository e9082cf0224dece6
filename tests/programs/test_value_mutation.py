import ast
from copy import deepcopy
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from rsi.programs.value_mutation import mutate_value

scalars = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text() | st.binary()
literals = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner) | st.sets(scalars),
    max_leaves=8,
)


@given(literals, st.integers())
def test_mutate_value_returns_other_literals_of_the_same_type(value, seed):
    before = deepcopy(value)
    near = mutate_value(value, Random(seed))
    assert near
    assert value == before
    assert near == mutate_value(value, Random(seed))
    for other in near:
        assert type(other) is type(value)
        assert other != value
        assert ast.literal_eval(repr(other)) == other


def test_mutate_value_returns_nothing_for_unsupported_types():
    assert mutate_value(None, Random(0)) == mutate_value(object(), Random(0)) == []
