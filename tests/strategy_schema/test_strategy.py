import pytest
from pydantic import ValidationError

from strategy_schema.presets import PRESETS
from strategy_schema.strategy import Strategy


def test_strategy_defaults_equal_paper_preset():
    paper = PRESETS["paper"]
    assert paper == Strategy()
    assert (paper.cross_execution, paper.semantic_review, paper.corrective_feedback) == (True, True, True)
    assert paper.differential_steps == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"rounds": 1},
        {"cross_execution": False},
        {"semantic_review": False},
        {"corrective_feedback": False},
        {"survivors": 1},
        {"survivors": 1, "mutants": 4, "differential_steps": 0, "rounds": 1},
    ],
)
def test_strategy_rejects_component_without_its_dependencies(fields):
    with pytest.raises(ValidationError, match="needs"):
        Strategy(**fields)


def test_percentages_sum_to_the_allowance():
    assert sum(Strategy().percentages.values()) == 100
    no_review = Strategy(differential_steps=0, semantic_review=False)
    assert no_review.percentages == Strategy().percentages
    assert Strategy(**dict(no_review) | {"corrective_feedback": False}).percentages["branches"] == 100


def test_describe_changes_lists_each_changed_component():
    assert Strategy(rounds=3).describe_changes(Strategy()) == ["set rounds to 3"]
