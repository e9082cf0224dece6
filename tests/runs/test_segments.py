"""Resuming a run whose replay would differ from its ledger. A scripted search stands in for the loop."""

import pytest

from rsi.core.errors import InfrastructureError
from rsi.records.ledger import read_ledger
from rsi.records.run_state import RunState
from rsi.records.schema import ChallengerRow, RolloutRow
from rsi.search import loop
from rsi.search.cost_tracker import SearchBudgetError
from rsi.search.loop import SearchResult
from rsi.search.protocols import Attempt, Proposal, Rollout
from tests.support.cli import run_rsi
from tests.support.searches import create_search_overrides


def raise_interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.fixture
def overrides(isolated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rsi.runs.search_run.run_gate", raise_interrupt)
    return [
        *create_search_overrides(tmp_path, tasks=20),
        "splits={proposal:4,development:2,validation:5}",
        "run_dir=run",
    ]


@pytest.fixture
def script_search(monkeypatch):
    def install(*, task_index=0, wins=1, error=KeyboardInterrupt, keeps_edit=True):
        """Each search keeps one edit and then raises `error`. Returns the strategies that the searches start from."""
        incumbents = []

        def search(incumbent, proposal_tasks, development_tasks, evaluator, *_, observe, **__):
            incumbents.append(incumbent)
            winner = incumbent
            if keeps_edit:
                winner = incumbent.model_copy(update={"branch_steps": incumbent.branch_steps + 1})
                evaluator.evaluate([Rollout(winner, proposal_tasks[task_index], 0, "screen", 1)])
                observe(Attempt(1, incumbent, Proposal(winner, "branch_steps", "increment"), "kept", wins))
            if error:
                raise error
            return SearchResult(winner, "the script ended", (), 0)

        monkeypatch.setattr("rsi.runs.search_run.search", search)
        return incumbents

    return install


def read_progress():
    """Return the number of segments, and the challenger numbers and rollout segments in order."""
    with read_ledger("run") as ledger:
        challengers, rollouts = ledger.rows(ChallengerRow), ledger.rows(RolloutRow)
        return len(RunState(ledger).segments), [row.number for row in challengers], [row.segment for row in rollouts]


@pytest.mark.parametrize(
    ("script", "cause", "expected_progress"),
    [
        ({"wins": 2}, "the result of challenger 1", (2, [1, 2], [0, 1])),
        ({"task_index": 1}, "the rollouts that the search requests", (2, [1, 2], [0, 1])),
        ({"keeps_edit": False, "error": None}, "ends before challenger 1", (2, [1], [0])),
    ],
)
def test_search_starts_a_segment_when_the_replay_diverges(overrides, script_search, script, cause, expected_progress):
    script_search()
    assert run_rsi("search", *overrides).status == 3
    incumbents = script_search(**script)
    assert cause in run_rsi("search", "run_dir=run").err
    assert incumbents[1].branch_steps == incumbents[0].branch_steps + 1
    assert read_progress() == expected_progress


@pytest.mark.parametrize(("constant", "restarts_gate"), [("SEARCH_VERSION", False), ("SCORING_VERSION", True)])
def test_search_starts_a_segment_only_for_a_version_that_the_phase_uses(
    overrides, script_search, monkeypatch, constant, restarts_gate
):
    script_search()
    assert [run_rsi("search", *overrides).status for _ in range(2)] == [3, 3]
    assert read_progress() == (1, [1], [0])
    monkeypatch.setattr(f"rsi.runs.fingerprint.{constant}", 100)
    script_search(error=None)
    assert "continues from its recorded incumbent" in run_rsi("search", "run_dir=run").err
    assert read_progress() == (2, [1, 2], [0, 1])
    monkeypatch.setattr(f"rsi.runs.fingerprint.{constant}", 101)
    assert ("The gate runs again" in run_rsi("search", "run_dir=run").err) == restarts_gate


def test_search_freezes_the_recorded_incumbent_when_only_the_gate_is_affordable(overrides, script_search, monkeypatch):
    script_search()
    assert run_rsi("search", *overrides).status == 3
    monkeypatch.setattr("rsi.runs.search_run.search", loop.search)
    monkeypatch.setattr("rsi.runs.fingerprint.SEARCH_VERSION", 100)
    monkeypatch.setattr("rsi.search.cost_tracker.CostTracker._check_budget", raise_out_of_budget)
    run_rsi("search", "run_dir=run")
    with read_ledger("run") as ledger:
        assert RunState(ledger).winner == ledger.rows(ChallengerRow)[0].strategy


def raise_out_of_budget(*_):
    raise SearchBudgetError


def test_search_extends_a_finished_run_only_for_a_higher_limit(overrides, script_search, monkeypatch):
    incumbents = script_search(keeps_edit=False, error=None)
    summary = run_rsi("search", *overrides, "--json").json
    monkeypatch.setattr("rsi.runs.fingerprint.SEARCH_VERSION", 100)
    assert (run_rsi("search", "run_dir=run", "--json").json, len(incumbents)) == (summary, 1)
    assert (
        "could not be replayed" in run_rsi("search", "run_dir=run", "search.challengers=4", "--json").json["notes"][-1]
    )
    assert (run_rsi("search", "run_dir=run").status, len(incumbents)) == (0, 2)


@pytest.mark.parametrize("error", [KeyboardInterrupt, InfrastructureError])
def test_search_resumes_its_own_settings_after_a_stop_in_the_task_check(overrides, script_search, monkeypatch, error):
    def fail(*_, **__):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr("rsi.runs.split_assignment.check_tasks", fail)
        result = run_rsi("search", *overrides)
    assert (result.status, "rsi search run_dir=run" in result.err) == (3, True)
    script_search(keeps_edit=False, error=None)
    splits = run_rsi("search", "run_dir=run", "--json").json["splits"]
    assert splits == {"proposal": 4, "development": 2, "validation": 5}


def test_get_trace_refuses_a_development_rollout(overrides, monkeypatch):
    def search(initial, proposal_tasks, development_tasks, evaluator, *_, **__):
        evaluator.evaluate([rollout := Rollout(initial, development_tasks[0], 0, "track")])
        evaluator.get_trace(rollout)

    monkeypatch.setattr("rsi.runs.search_run.search", search)
    with pytest.raises(LookupError, match="may not read"):
        run_rsi("search", *overrides)
