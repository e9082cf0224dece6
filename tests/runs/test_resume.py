"""Stopped at any moment, a run loses nothing and decides as an unbroken one would."""

import os
import signal
import time

import psutil

from experiments import kills
from rsi.core.errors import InfrastructureError, InputError
from rsi.records.ledger import LedgerWriter, read_ledger
from rsi.records.schema import RolloutRow
from rsi.runs import runner
from tests.support.cli import run_rsi, start_rsi, wait_for_rsi


def wait_for_rollouts(process, run_dir, count):
    while process.poll() is None:
        try:
            with read_ledger(run_dir) as ledger:
                if ledger.count(RolloutRow) >= count:
                    return
        except InputError:
            pass  # it has not begun
        time.sleep(0.02)
    raise AssertionError(wait_for_rsi(process).err)


def test_search_keeps_its_winner_and_decision_after_kills(small_search, tmp_path):
    report = kills.run(small_search[0], tmp_path, kills=6, seed=1, unbroken=small_search[1])
    assert (report["runs"], report["same_as_unbroken"]) == (1, 1)
    assert report["kills_in_gate"] > 0
    assert report["paid_again_per_kill"] <= 4 * report["dearest_stage"]  # four rollouts are in flight


def test_search_resumes_after_an_interrupt_a_fault_and_an_exhausted_budget(small_search, tmp_path, monkeypatch):
    run_dir = tmp_path / "my run"
    search = start_rsi("search", *small_search[0], f"run_dir={run_dir}")
    wait_for_rollouts(search, run_dir, 7)
    children = psutil.Process(search.pid).children(recursive=True)
    os.killpg(search.pid, signal.SIGINT)  # as a terminal sends Ctrl-C
    result = wait_for_rsi(search, timeout=30)
    assert result.status == 3
    assert f"rsi search 'run_dir={run_dir}'" in result.err
    assert "Traceback" not in result.err
    assert children
    assert not [child for child in psutil.wait_procs(children, timeout=5)[1] if child.status() != psutil.STATUS_ZOMBIE]

    with monkeypatch.context() as patch:
        patch.setattr(
            runner, "open_sandbox_for_source", create_failing_sandbox_factory(40, runner.open_sandbox_for_source)
        )
        result = run_rsi("search", f"run_dir={run_dir}")
    assert (result.status, "the engine is gone" in result.err) == (3, True)

    with monkeypatch.context() as patch:
        patch.setattr(LedgerWriter, "_migrate", lambda ledger, _: ledger._db.execute("PRAGMA max_page_count = 1"))
        result = run_rsi("search", f"run_dir={run_dir}")  # the journal cannot grow
    assert (result.status, "disk is full" in result.err) == (3, True)

    with LedgerWriter(run_dir) as ledger:
        cap = ledger.get_total_charges() + 0.01
    result = run_rsi("search", f"run_dir={run_dir}", f"budget.usd={cap}")
    assert (result.status, "budget.usd=MORE" in result.err) == (3, True)
    with read_ledger(run_dir) as ledger:
        assert ledger.get_total_charges() <= cap

    assert run_rsi("search", f"run_dir={run_dir}", "budget.usd=100").status == 0
    assert kills.read_outcomes(run_dir) == kills.read_outcomes(small_search[1])


def create_failing_sandbox_factory(job_count, open_sandbox):
    def open_failing_sandbox(*arguments):
        sandbox, remaining = open_sandbox(*arguments), iter(range(job_count))
        run = sandbox.run

        def run_or_fail(job):
            if next(remaining, None) is None:
                raise InfrastructureError("the engine is gone")
            return run(job)

        sandbox.run = run_or_fail
        return sandbox

    return open_failing_sandbox
