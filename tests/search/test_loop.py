import os
import subprocess
import sys
from dataclasses import replace
from statistics import fmean

import pytest

from rsi.core.errors import BudgetExceededError, InfrastructureError, Stopped
from rsi.search.loop import SearchSettings
from rsi.search.protocols import Attempt, Proposal, ProposalEvent, TrackingEvent
from rsi.search.rollout_estimates import count_first_challengers, estimate_expected_rollouts, estimate_minimum_rollouts
from tests.support.scripted_search import DEVELOPMENT, PROPOSAL, ScriptedAgent, create_success_function, draw_uniform

METHODS = pytest.mark.parametrize("method", ["ours", "paper"])


def create_noisy_success_function(strategy, task):
    return draw_uniform(task) + 0.3 * (draw_uniform(strategy, task) - 0.5) < 0.5 + 0.03 * sum(
        edit % 3 == 0 for edit in strategy
    )


def test_search_usually_finds_the_one_helpful_edit_at_demo_size():
    winners = [
        ScriptedAgent(create_success_function(2, gain=0.25)).search(seed, challengers=6).winner for seed in range(20)
    ]
    assert winners.count((2,)) >= 17
    assert set(winners) <= {(), (2,)}


class StageReusingAgent(ScriptedAgent):
    """A challenger's rollout repeats the incumbent's draws, and costs next to nothing."""

    def score(self, rollout):
        score = super().score(rollout)
        return replace(score, cost=0.05, reused=0.95) if rollout.challenger else score

    def edit(self, parent, component):
        return replace(super().edit(parent, component), read_failures=False)


def test_search_accepts_a_mostly_reused_edit_that_wins_one_task_in_ten():
    def kept(kind):
        agents = [kind(lambda s, task, n=seed: draw_uniform(task, n) < 0.2 + 0.1 * len(s)) for seed in range(20)]
        return sum(bool(agent.search(challengers=1).winner) for agent in agents)

    assert kept(ScriptedAgent) <= 10
    assert kept(StageReusingAgent) >= 17


@pytest.mark.parametrize(("won", "lost", "kept"), [(0.12, 0.02, range(16, 21)), (0.02, 0.08, range(2))])
def test_search_judges_a_mostly_reused_edit_by_its_total_counts(won, lost, kept):
    agents = [
        StageReusingAgent(lambda s, task, n=seed: bool(s) * lost < draw_uniform(task, n) < 0.3 + bool(s) * won)
        for seed in range(20)
    ]
    assert sum(bool(agent.search(challengers=1).winner) for agent in agents) in kept


def test_search_reuses_incumbent_rollouts_for_mostly_reused_neutral_edits():
    agent = StageReusingAgent(create_success_function())
    assert agent.search(challengers=10, tasks=([f"p{number}" for number in range(500)], DEVELOPMENT)).winner == ()
    assert sum(rollout.challenger is None for rollout in agent.rollouts) <= 100


def test_search_requires_a_development_result_for_a_mostly_reused_edit():
    helped = create_success_function(1)
    assert (
        StageReusingAgent(lambda s, task: None if task in DEVELOPMENT else helped(s, task)).search(challengers=1).winner
        == ()
    )


@pytest.mark.parametrize("width", [1, 8])
def test_search_judges_a_parameter_edit_when_the_only_text_edit_is_invalid(width):
    class Mute(StageReusingAgent):
        def edit(self, parent, component):
            return super().edit(parent, component) if self.proposal_count > 1 else Proposal(None, component, "none")

    assert Mute().search(challengers=2, width=width).winner == (2,)


def test_search_screens_on_failures_that_the_proposer_did_not_read():
    agent = StageReusingAgent(create_success_function())
    agent.search(challengers=1)
    offered = {rollout.task for event, rollout in agent.log if event == "read"}
    assert offered & {rollout.task for rollout in agent.rollouts if rollout.challenger}


@METHODS
def test_search_never_accepts_neutral_edits(method):
    result = ScriptedAgent(create_success_function()).search(challengers=10, method=method)
    assert result.winner == ()
    assert len(result.attempts) == 10


@METHODS
def test_search_rejects_an_edit_that_helps_only_proposal_tasks(method):
    agent = ScriptedAgent(lambda strategy, task: task.startswith("p") if strategy else draw_uniform(task) < 0.5)
    result = agent.search(challengers=1, method=method, screen_size=10)
    assert result.winner == ()
    assert result.attempts[0].fate == "rejected"
    assert result.attempts[0].development < 0


def test_search_rejects_an_edit_that_catches_fewer_invalid_programs():
    class Weaker(ScriptedAgent):
        def score(self, rollout):
            return replace(super().score(rollout), caught=1 if rollout.strategy else 4)

    (attempt,) = Weaker(create_success_function(1, gain=0.5)).search(challengers=1).attempts
    assert attempt.fate == "rejected"
    assert "fewer invalid programs" in attempt.lesson


@METHODS
@pytest.mark.parametrize("width", [1, 16])
def test_search_keeps_proposal_and_development_tasks_separate(method, width):
    agent = ScriptedAgent(create_noisy_success_function)
    agent.search(challengers=40, method=method, width=width)
    read, failed = set(), set()
    for event, rollout in agent.log:
        assert (rollout.task in DEVELOPMENT) == (rollout.purpose == "track")
        if event == "read":
            assert rollout in failed and rollout.task in PROPOSAL
            read.add(rollout.task)
        else:
            assert not (rollout.purpose == "screen" and rollout.task in read)
            if not create_noisy_success_function(rollout.strategy, rollout.task):
                failed.add(rollout)
    assert read
    assert len({(rollout.strategy, rollout.task) for rollout in agent.rollouts}) == len(agent.rollouts)


@METHODS
def test_search_starts_screening_on_unused_tasks(method):
    agent = ScriptedAgent(create_noisy_success_function)
    agent.search(challengers=25, method=method)
    used, opened = set(), set()
    for incumbents, batch in zip(agent.batches, agent.batches[1:], strict=False):
        if (number := batch[0].challenger) and number not in opened:
            opened.add(number)
            assert batch[0].task not in used or used >= set(PROPOSAL)
        used |= {rollout.task for rollout in incumbents}
    assert len(opened) > 20


def test_search_shows_the_incumbents_failures_first():
    class Checking(ScriptedAgent):
        def propose(self, parent, component, failures, history):
            firsts.append(all(failure.strategy == parent for failure in failures[:3]))
            return super().propose(parent, component, failures, history)

    firsts = []
    assert Checking(create_success_function(1, 2, 3, gain=0.15)).search(challengers=8).winner
    assert firsts == [True] * 8


def test_search_is_independent_of_the_hash_seed():
    program = (
        "from tests.support.scripted_search import *;"
        "agent = ScriptedAgent(create_success_function(2, 7, 9, gain=0.15));"
        "agent.search(challengers=14, width=8); print(agent.log)"
    )
    runs = [
        subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True)
        for seed in "12"
    ]
    assert runs[0].returncode == 0, runs[0].stderr
    assert runs[0].stdout == runs[1].stdout


@METHODS
def test_search_with_a_higher_budget_extends_the_same_sequence(method):
    short, long = ScriptedAgent(create_noisy_success_function), ScriptedAgent(create_noisy_success_function)
    short.search(budget=300, method=method)
    long.search(budget=600, method=method)
    assert len(short.log) < len(long.log)
    assert long.log[: len(short.log)] == short.log


@METHODS
@pytest.mark.parametrize("screen_size", [4, 12])
@pytest.mark.parametrize("cost", [0.01, 3.0])
def test_search_reserves_the_gate_cost_in_any_unit(method, screen_size, cost):
    agent = ScriptedAgent(create_noisy_success_function, cost)
    result = agent.search(budget=400 * cost, method=method, screen_size=screen_size)
    assert result.spend == pytest.approx(cost * (len(agent.rollouts) + agent.proposal_count))
    assert 250 * cost < result.spend <= (400 - 2 * 40) * cost
    assert "budget" in result.stopped_because


def test_search_reserves_full_rollout_costs_despite_reuse():
    class Cheap(ScriptedAgent):
        def score(self, rollout):
            return replace(super().score(rollout), cost=0.1 if rollout.strategy else 1.0)

    assert Cheap(create_success_function()).search(budget=160).spend <= 160 - 2 * 40


def test_search_keeps_the_gate_reserve_despite_wasted_cost():
    spend = ScriptedAgent(create_noisy_success_function).search(budget=600, losses=lambda total: total / 2).spend
    assert 500 < 1.5 * (spend + 2 * 40) <= 605
    assert ScriptedAgent(create_noisy_success_function).search(budget=600, losses=lambda total: 10) == ScriptedAgent(
        create_noisy_success_function
    ).search(budget=600)


def test_search_raises_if_the_budget_judges_no_challenger():
    with pytest.raises(BudgetExceededError, match="before any challenger"):
        ScriptedAgent().search(budget=90)


@METHODS
@pytest.mark.parametrize("width", [1, 16])
def test_estimate_minimum_rollouts_covers_one_challenger(method, width):
    settings = {"method": method, "width": width, "challengers": 1}
    budget = estimate_minimum_rollouts(SearchSettings(**settings), len(DEVELOPMENT), 40)
    budget += 2 * count_first_challengers(SearchSettings(**settings))  # the edits
    assert ScriptedAgent(lambda strategy, task: bool(strategy)).search(budget=budget, **settings).winner == (1,)


@METHODS
@pytest.mark.parametrize("screen_size", [4, 12])
def test_estimate_expected_rollouts_is_near_the_measured_count(method, screen_size):
    settings = {"method": method, "screen_size": screen_size, "challengers": 8}
    spend = (
        fmean(ScriptedAgent(create_noisy_success_function).search(seed, **settings).spend for seed in range(10))
        + 2 * 40
    )
    assert estimate_expected_rollouts(SearchSettings(**settings), len(DEVELOPMENT), 40, 8) == pytest.approx(
        spend, rel=0.25
    )


@pytest.mark.parametrize("budget", [None, 10.0])
def test_search_terminates_with_a_free_model(budget):
    assert len(ScriptedAgent(create_noisy_success_function, cost=0.0).search(budget=budget).attempts) == 20
    assert (
        len(ScriptedAgent(create_noisy_success_function, cost=0.0).search(budget=budget, challengers=3).attempts) == 3
    )


def test_search_fills_its_width_and_records_true_parents():
    agent = ScriptedAgent(create_success_function(1, 2, 3, gain=0.15))
    result = agent.search(challengers=12, width=16)
    assert max(map(len, agent.batches)) >= 16
    assert sorted(attempt.number for attempt in result.attempts) == list(range(1, 13))
    incumbent = ()
    for attempt in result.attempts:
        assert (attempt.parent, attempt.proposal.strategy) == (incumbent, (*incumbent, attempt.number))
        incumbent = attempt.proposal.strategy if attempt.fate == "kept" else incumbent
    assert result.winner == incumbent and len(incumbent) >= 2
    assert all(rollout.challenger in (None, *rollout.strategy[-1:]) for rollout in agent.rollouts)


def test_search_drops_an_edit_that_cannot_be_grafted():
    class Clashing(ScriptedAgent):
        def graft(self, strategy, proposal):
            return None

    result = Clashing(create_success_function(1, 2, gain=0.5)).search(challengers=2, width=10)
    assert sorted(attempt.fate for attempt in result.attempts) == ["dropped", "kept"]
    assert "does not fit" in result.attempts[-1].lesson


@METHODS
def test_search_excludes_a_broken_task_from_both_arms(method):
    def broken_for_the_incumbent(strategy, task):
        return None if not strategy and draw_uniform("broken", task) < 0.3 else draw_uniform(task) < 0.5

    agent = ScriptedAgent(broken_for_the_incumbent)
    result = agent.search(challengers=8, method=method)
    broken = [rollout.task for rollout in agent.rollouts if draw_uniform("broken", rollout.task) < 0.3]
    assert broken and len(broken) == len(set(broken))
    assert {(attempt.wins, attempt.losses) for attempt in result.attempts} == {(0, 0)}


def test_search_raises_if_every_task_is_broken():
    with pytest.raises(InfrastructureError, match="85 proposal tasks"):
        ScriptedAgent(lambda strategy, task: None).search(challengers=3)


@METHODS
def test_search_ends_when_the_incumbent_fails_no_task(method):
    result = ScriptedAgent(create_success_function(1, gain=1)).search(challengers=50, method=method, screen_size=10)
    assert (result.winner, len(result.attempts)) == ((1,), 1)
    assert "fails no proposal task" in result.stopped_because


def test_search_uses_development_tasks_once_all_proposal_tasks_are_read():
    agent = ScriptedAgent(lambda strategy, task: bool(strategy))
    assert agent.search(challengers=1, tasks=(PROPOSAL[:3], DEVELOPMENT)).winner == (1,)


class InvalidEditAgent(ScriptedAgent):
    def __init__(self, refuses, error=None):
        super().__init__()
        self.refuses, self.error = refuses, error

    def edit(self, parent, component):
        if not self.refuses(self.proposal_count):
            return super().edit(parent, component)
        if self.error:
            raise self.error
        return Proposal(None, component, "none", reason="it names a task")


@pytest.mark.parametrize("challengers", [3, None])
@pytest.mark.parametrize(("error", "said"), [(None, "it names a task"), (KeyError("trace"), "KeyError")])
def test_search_raises_if_the_proposer_never_gives_a_valid_edit(challengers, error, said):
    with pytest.raises(Stopped, match=f"no valid edit.*{said}"):
        InvalidEditAgent(lambda number: True, error).search(challengers=challengers)


def test_search_tolerates_occasional_proposer_failures():
    result = InvalidEditAgent(lambda number: number % 2, KeyError()).search(challengers=20)
    assert [attempt.fate == "invalid" for attempt in result.attempts] == [True, False] * 10


def test_search_returns_incumbent_after_consecutive_invalid_proposals():
    result = InvalidEditAgent(lambda number: number > 2).search(challengers=50)
    assert result.winner == (2,)
    assert "invalid" in result.stopped_because


def test_search_raises_after_consecutive_proposer_exceptions():
    with pytest.raises(Stopped, match="KeyError"):
        InvalidEditAgent(lambda number: number > 2, KeyError()).search(challengers=50)


def test_search_propagates_stopped_immediately():
    agent = InvalidEditAgent(lambda number: True, InfrastructureError("the provider is down"))
    with pytest.raises(InfrastructureError, match="provider"):
        agent.search(challengers=5)
    assert agent.proposal_count == 1


def test_search_reports_each_edit_and_incumbent_score_to_the_observer():
    agent = ScriptedAgent()
    result = agent.search(challengers=3)
    assert [event.number for event in agent.events if isinstance(event, ProposalEvent)] == [1, 2, 3]
    assert tuple(event for event in agent.events if isinstance(event, Attempt)) == result.attempts
    last = [event for event in agent.events if isinstance(event, TrackingEvent)][-1]
    assert (last.strategy, last.tasks) == ((2,), 25)
    assert last.successes == sum(agent.succeeds((2,), task) for task in DEVELOPMENT)
