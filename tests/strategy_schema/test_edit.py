import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from strategy_schema.edit import ChangeLesson, SetValue, StrategyEdit
from strategy_schema.lesson import SCOPES, Lesson
from strategy_schema.strategy import Strategy

lessons = st.builds(
    Lesson, when=st.just("w"), do=st.sampled_from("abc"), verify=st.just("v"), scope=st.sampled_from(SCOPES)
)
values = st.one_of(st.booleans(), st.integers(-1, 12), st.sampled_from(["support", "rejection", "Be brief."]))
changes = st.one_of(
    st.builds(SetValue, component=st.sampled_from(sorted(Strategy.model_fields)), value=values),
    st.builds(ChangeLesson, add=st.none() | lessons, remove=st.none() | lessons),
)


@given(st.lists(changes, max_size=30))
def test_strategy_edit_changes_exactly_one_component(attempts):
    strategy = Strategy()
    for change in attempts:
        try:
            child = StrategyEdit(parent=strategy, change=change).child
        except ValidationError:
            continue
        assert sum(value != getattr(strategy, name) for name, value in child) == 1
        assert child.digest != strategy.digest
        assert Strategy.model_validate_json(child.model_dump_json()) == child
        strategy = child


@pytest.mark.parametrize(
    ("component", "value"),
    [("rounds", 1), ("cross_execution", False), ("semantic_review", False), ("corrective_feedback", False)],
)
def test_strategy_edit_rejects_removing_dependency_of_differential_challenge(component, value):
    change = SetValue(component=component, value=value)
    with pytest.raises(ValidationError, match="differential challenge needs"):
        StrategyEdit(parent=Strategy(), change=change)
    assert getattr(StrategyEdit(parent=Strategy(differential_steps=0), change=change).child, component) == value


@pytest.mark.parametrize("component", ["pairs", "allowance", "model"])
def test_strategy_edit_rejects_terms(component):
    with pytest.raises(ValidationError, match="not a component"):
        StrategyEdit(parent=Strategy(), change=SetValue(component=component, value=1))


def test_digest_differs_for_long_lessons_that_differ_at_the_end():
    strategies = [Strategy(lessons=[Lesson(when="w", do="x" * 7000 + end, verify="v")]) for end in "ab"]
    assert strategies[0].digest != strategies[1].digest
