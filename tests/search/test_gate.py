import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.search.challenger import PairedCounts
from rsi.search.gate import GateSettings, decide, run_gate
from rsi.search.protocols import Score
from tests.support.scripted_search import ScriptedAgent

RESULTS = {"b": (True, True), "n": (False, False), "w": (False, True), "l": (True, False), "x": (None, True)}


def run_scripted_gate(outcomes, seed=0, width=1, **settings):
    """One letter for each task: both, neither, win, loss, or x where the initial strategy's sandbox is broken."""
    agent = ScriptedAgent(lambda strategy, task: RESULTS[task[0]][strategy == "winner"])
    tasks = [f"{letter}{number}" for number, letter in enumerate(outcomes)]
    return run_gate("initial", "winner", tasks, agent, GateSettings(**settings), seed=seed, width=width), agent


def test_run_gate_reproduces_the_papers_decision():
    decision, _ = run_scripted_gate("b" * 46 + "n" * 40 + "w" * 12 + "l" * 2)
    assert (decision.pairs, decision.both, decision.neither, decision.wins, decision.losses) == (100, 46, 40, 12, 2)
    assert round(decision.p_value, 6) == 0.006470
    assert decision.released and decision.gain == 0.1
    assert 0 < decision.interval[0] < 0.1 < decision.interval[1] < 0.2


def test_run_gate_pairs_both_arms_on_one_draw_in_seeded_order():
    rollouts = run_scripted_gate("w" * 60, width=8)[1].rollouts
    for first, second in zip(rollouts[::2], rollouts[1::2], strict=True):
        assert (first.task, first.draw, first.purpose) == (second.task, second.draw, "gate")
        assert first.strategy != second.strategy
    assert 15 < sum(rollout.strategy == "winner" for rollout in rollouts[::2]) < 45
    assert (
        rollouts == run_scripted_gate("w" * 60, width=3)[1].rollouts != run_scripted_gate("w" * 60, seed=1)[1].rollouts
    )


def test_run_gate_stops_once_release_is_impossible_unless_complete():
    early, stopped = run_scripted_gate("b" * 20 + "l" * 20)
    assert early.stopped_early and not early.released and "stopped early" in early.reason
    assert (early.p_value, early.gain, early.interval) == (None, None, None)
    whole, finished = run_scripted_gate("b" * 20 + "l" * 20, complete=True)
    assert (whole.pairs, whole.p_value, whole.gain, whole.stopped_early) == (40, 1.0, -0.5, False)
    assert len(stopped.rollouts) < 70
    assert finished.rollouts[: len(stopped.rollouts)] == stopped.rollouts


@given(st.text("bwwwwlx", min_size=1, max_size=40), st.integers(0, 9), st.integers(1, 9))
def test_run_gate_gives_the_same_decision_with_early_stopping(outcomes, seed, width):
    assert (
        run_scripted_gate(outcomes, seed, width)[0].released == run_scripted_gate(outcomes, complete=True)[0].released
    )


def test_run_gate_drops_broken_tasks_from_both_arms():
    decision, _ = run_scripted_gate("x" * 5 + "w" * 5 + "b" * 90)
    assert (decision.pairs, decision.wins, len(decision.dropped), decision.released) == (95, 5, 5, True)


def test_run_gate_gives_no_verdict_above_five_percent_broken_tasks():
    decision, _ = run_scripted_gate("x" * 6 + "w" * 94)
    assert not decision.released and decision.p_value is None and not decision.stopped_early
    assert "no verdict" in decision.reason and len(decision.dropped) == 6


@pytest.mark.parametrize(("fewer", "released"), [(4, True), (5, False)])
def test_decide_rejects_a_winner_that_catches_significantly_fewer(fewer, released):
    pairs = [(Score(False), Score(True))] * 12 + [(Score(True, caught=5), Score(True, caught=2))] * fewer
    decision = decide(pairs)
    assert decision.p_value < 0.001
    assert (decision.released, decision.weaker_p_value) == (released, 0.5**fewer)
    assert ("weaker" in decision.reason) != released


def test_decide_releases_when_the_p_value_equals_alpha():
    assert decide([(Score(False), Score(True))] * 5, alpha=1 / 32).released


def test_decide_gives_no_verdict_without_pairs():
    assert decide([]).p_value is None and not decide([]).released


def test_gate_module_imports_no_slow_library():
    program = "import sys, rsi.search.gate; sys.exit(bool({'scipy.stats', 'optuna'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("reference_accepted", [None, False])
def test_decide_and_paired_counts_skip_caught_where_a_suite_rejects_the_reference(reference_accepted):
    rejecting = Score(False, caught=0, reference_accepted=reference_accepted)
    pairs = [(Score(True, caught=5), Score(True, caught=3)), (rejecting, Score(True, caught=3))] * 10
    decision, counts = decide(pairs), PairedCounts()
    for pair in pairs:
        counts.add(*pair)
    assert (decision.wins, decision.released, decision.weaker_p_value, counts.is_weaker) == (10, False, 0.5**10, True)


def test_decide_compares_caught_where_failed_suites_accept_the_reference():
    weaker = (Score(False, caught=4, reference_accepted=True), Score(False, caught=0, reference_accepted=True))
    assert not decide([(Score(False), Score(True)), weaker] * 10).released


@given(st.text("bnwl", min_size=1, max_size=30), st.integers(2, 6))
def test_decide_gives_the_same_p_value_when_each_pair_is_repeated_in_its_group(outcomes, repeat_count):
    pairs = [tuple(map(Score, RESULTS[letter])) for letter in outcomes]
    single, repeated = decide(pairs), decide(pairs * repeat_count, groups=[*range(len(pairs))] * repeat_count)
    assert repeated.p_value == single.p_value
    assert repeated.interval == pytest.approx(single.interval)


def test_decide_flips_the_sums_of_unequal_groups():
    pairs = [tuple(map(Score, RESULTS[letter])) for letter in "wwwwwlwl"]
    assert decide(pairs, groups="aaabbcdd").p_value == 2 / 8  # the sums are 3, 2, -1 and 0
