import pytest

from rsi.runs.overrides import compose
from rsi.runs.power_check import LowPowerError, find_min_failure_count, find_size_problem, make_power_check
from rsi.runs.settings import Settings
from rsi.search.loop import search
from rsi.search.settings import SearchSettings
from tests.support.scripted_search import DEVELOPMENT, PROPOSAL, ScriptedAgent, create_success_function

PAID = Settings(model={"name": "opus"})
OVERRIDDEN = Settings(model={"name": "opus"}, plan={"allow_low_power": True})


def make_successes(failure_count):
    return [False] * failure_count + [True] * (50 - failure_count)


@pytest.mark.parametrize(("validation_count", "min_failure_count"), [(12, 31), (100, 6), (1000, 2)])
def test_make_power_check_raises_only_below_the_minimum_failure_count(validation_count, min_failure_count):
    check_baseline = make_power_check(PAID, "joint_success", validation_count)
    assert find_min_failure_count(50, validation_count, 0.05) == min_failure_count
    for failure_count in range(min_failure_count):
        with pytest.raises(LowPowerError, match=f"failed {failure_count} of 50"):
            check_baseline(make_successes(failure_count))
    for failure_count in range(min_failure_count, 51):
        check_baseline(make_successes(failure_count))


def test_make_power_check_names_the_cause_the_remedies_and_the_override():
    with pytest.raises(LowPowerError) as raised:
        make_power_check(PAID, "reference_acceptance", 100)([True] * 20 + [False])
    for part in ("1 of 21", "100 validation", "objective=joint_success", "splits.validation", "allow_low_power=true"):
        assert part in str(raised.value)


def test_make_power_check_measures_but_never_raises_with_the_override():
    assert make_power_check(OVERRIDDEN, "joint_success", 5)(make_successes(0)) is None


@pytest.mark.parametrize("overrides", [[], ["model=ollama"]])
def test_a_free_search_has_neither_a_power_check_nor_a_size_problem(overrides):
    settings = compose(Settings, overrides)
    assert (make_power_check(settings, "joint_success", 5), find_size_problem(settings, 5)) == (None, None)


def test_find_size_problem_reports_only_a_gate_that_no_failure_rate_can_satisfy():
    assert [count for count in range(5, 30) if find_size_problem(PAID, count)] == [5, 6, 7]
    assert find_size_problem(OVERRIDDEN, 5) is None


def run_search(agent, proposal_tasks, check_baseline):
    options = {"seed": 0, "budget": None, "gate_tasks": 40, "check_baseline": check_baseline}
    return search((), proposal_tasks, DEVELOPMENT, agent, agent, SearchSettings(challengers=3), **options)


@pytest.mark.parametrize(("proposal_count", "expected"), [(85, 50), (20, 20)])
def test_search_reuses_the_baseline_rollouts(proposal_count, expected):
    agent, measured = ScriptedAgent(create_success_function(2)), []
    run_search(agent, PROPOSAL[:proposal_count], lambda successes: measured.append((successes, list(agent.rollouts))))
    [(successes, baseline)] = measured
    assert len(successes) == len(baseline) == expected
    initial_tasks = [rollout.task for rollout in agent.rollouts if rollout.strategy == ()]
    assert len(initial_tasks) == len(set(initial_tasks))
    baseline_tasks = {rollout.task for rollout in baseline}
    assert any(rollout.challenger and rollout.task in baseline_tasks for rollout in agent.rollouts)


def test_search_stops_after_the_baseline_without_counting_broken_tasks():
    agent = ScriptedAgent(lambda strategy, task: None if task in PROPOSAL[:10] else True)
    with pytest.raises(LowPowerError, match="failed 0 of 50"):
        run_search(agent, PROPOSAL, make_power_check(PAID, "joint_success", 100))
    assert {rollout.strategy for rollout in agent.rollouts} == {()}
