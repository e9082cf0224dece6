from itertools import permutations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.scoring.metrics import PanelGrowth, compute_panel_growth, compute_rates, compute_wilson_interval, summarise
from rsi.scoring.outcome import SuiteOutcome


def create_outcome(accepted=4, rejected=5, initial="fail", reference="pass", **fields):
    valid = ("pass",) * accepted + ("fail",) * (4 - accepted)
    invalid = ("fail",) * rejected + ("pass",) * (5 - rejected)
    return SuiteOutcome(**{"initial": initial, "reference": reference, "valid": valid, "invalid": invalid} | fields)


def distribute_evenly(total, tasks):
    return [total // tasks + (number < total % tasks) for number in range(tasks)]


# The best configuration of each model family in the TestHelix paper: counts over 300 tasks, then its percentages.
@pytest.mark.parametrize(
    ("counts", "percentages", "interval"),
    [
        ((179, 872, 1190, 84), (59.67, 72.67, 79.33, 28.00, 75.85), (0.232219, 0.333344)),
        ((170, 764, 1245, 74), (56.67, 63.67, 83.00, 24.67, 72.06), (0.201294, 0.298445)),
        ((164, 924, 990, 71), (54.67, 77.00, 66.00, 23.67, 71.08), (0.192089, 0.287903)),
        ((162, 736, 1290, 70), (54.00, 61.33, 86.00, 23.33, 71.60), (0.189028, 0.284381)),
        ((123, 692, 1055, 40), (41.00, 57.67, 70.33, 13.33, 63.37), (0.099466, 0.176472)),
        ((129, 604, 1295, 34), (43.00, 50.33, 86.33, 11.33, 63.59), (0.082245, 0.154199)),
    ],
)
def test_compute_rates_reproduces_published_results(counts, percentages, interval):
    reference, valid, invalid, joint = counts
    failure_count = 300 - joint
    others = zip(
        distribute_evenly(valid - 4 * joint, failure_count),
        reversed(distribute_evenly(invalid - 5 * joint, failure_count)),
        strict=True,
    )
    outcomes = [create_outcome()] * joint + [
        create_outcome(accepted, rejected, reference="pass" if number < reference - joint else "fail")
        for number, (accepted, rejected) in enumerate(others)
    ]
    rates = compute_rates(outcomes)
    names = ("reference_acceptance", "valid_acceptance", "invalid_rejection", "joint_success", "harmonic_mean")
    assert [100 * getattr(rates, name) for name in names] == pytest.approx(percentages, abs=0.006)
    assert rates.joint_success_interval == pytest.approx(interval, abs=1e-6)


def test_compute_rates_keeps_errors_in_denominators():
    rates = compute_rates([create_outcome(valid=("pass", "error"), invalid=("error", "fail", "fail", "fail"))])
    assert (rates.valid_acceptance, rates.invalid_rejection, rates.joint_success, rates.errors) == (0.5, 0.75, 0, 2)


def test_summarise_returns_none_for_undefined_rates():
    rates = summarise([("mbpp", "python", SuiteOutcome(initial="fail", reference="pass", mutants=("fail", "pass")))])
    assert (rates.reference_acceptance, rates.mutant_rejection) == (1, 0.5)
    assert rates.joint_success is rates.valid_acceptance is rates.invalid_rejection is rates.harmonic_mean is None
    assert rates.joint_success_interval is None
    assert rates.growth == PanelGrowth()
    assert summarise([]).reference_acceptance is None


def test_compute_rates_excludes_tasks_without_panel_from_joint_success():
    rates = compute_rates([create_outcome(), SuiteOutcome(initial="fail", reference="pass")])
    assert (rates.tasks, rates.panel_tasks, rates.joint_success) == (2, 1, 1)


def test_compute_rates_returns_only_decided_rates_after_early_stop():
    skipped = {"valid": (None,) * 4, "invalid": (None,) * 5}
    rates = compute_rates([create_outcome(), create_outcome(initial=None, reference="fail", **skipped)])
    assert (rates.joint_success, rates.reference_acceptance, rates.valid_acceptance) == (0.5, 0.5, None)
    assert compute_rates([create_outcome(**skipped)]).joint_success is None
    assert compute_panel_growth([create_outcome(**skipped)]) == PanelGrowth()


def test_summarise_groups_by_source_language_and_failure():
    gap = create_outcome(rejected=0, failure="coverage_gap")
    rates = summarise([("a", "go", create_outcome()), ("a", "rust", gap), ("b", "rust", gap)])
    assert {name: part.joint_success for name, part in rates.by_source.items()} == {"a": 0.5, "b": 0}
    assert {name: part.joint_success for name, part in rates.by_language.items()} == {"go": 1, "rust": 0}
    assert rates.by_source["b"].harmonic_mean == 0
    assert rates.failures == {"coverage_gap": 2, "faulty_check": 0, "execution_logic": 0, "infrastructure": 0}


@given(
    st.lists(
        st.builds(create_outcome, st.integers(0, 4), st.integers(0, 5), st.sampled_from(["pass", "fail"])), min_size=1
    )
)
def test_compute_panel_growth_decreases_from_reference_acceptance_to_joint_success(outcomes):
    curves, rates = compute_panel_growth(outcomes), compute_rates(outcomes)
    assert [len(curve) for _, curve in curves] == [5, 6, 10]
    for _, curve in curves:
        assert curve[0] == pytest.approx(rates.reference_acceptance)
        assert list(curve) == sorted(curve, reverse=True)
    assert curves.alternating[-1] == pytest.approx(rates.joint_success)


def test_compute_panel_growth_equals_mean_over_permutations():
    outcome = create_outcome(rejected=3)
    expected = [fmean("pass" not in order[:size] for order in permutations(outcome.invalid)) for size in range(6)]
    assert compute_panel_growth([outcome]).invalid == pytest.approx(expected)


@given(st.integers(1, 2000), st.data())
def test_compute_wilson_interval_matches_scipy(trials, data):
    from scipy.stats import binomtest

    successes = data.draw(st.integers(0, trials))
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes / trials, trials) == pytest.approx(tuple(expected), abs=1e-9)
