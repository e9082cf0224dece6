import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.search.statistics import (
    compute_gain_interval,
    compute_mcnemar_p_value,
    compute_sign_flip_p_value,
    detectable_gain,
    power,
    tasks_needed,
)


@pytest.mark.parametrize(
    ("wins", "losses", "p"),
    [(12, 2, 0.006470), (5, 0, 0.03125), (4, 0, 0.0625), (10, 3, 0.046143), (10, 4, 0.089783), (0, 0, 1), (0, 7, 1)],
)
def test_mcnemar_p_value_matches_known_values(wins, losses, p):
    assert round(compute_mcnemar_p_value(wins, losses), 6) == p


@given(st.integers(0, 300), st.integers(0, 300))
def test_mcnemar_p_value_is_the_exact_binomial_tail(wins, losses):
    tail = sum(math.comb(wins + losses, count) for count in range(wins, wins + losses + 1))
    assert compute_mcnemar_p_value(wins, losses) == pytest.approx(tail / 2 ** (wins + losses), rel=1e-10)


@given(st.lists(st.integers(-5, 5), max_size=8))
def test_sign_flip_p_value_matches_enumeration(differences):
    sums = [sum(signed) for signed in itertools.product(*((value, -value) for value in differences))]
    assert compute_sign_flip_p_value(differences) == pytest.approx(
        sum(total >= sum(differences) for total in sums) / len(sums)
    )


@pytest.mark.parametrize(("pairs", "won", "lost"), [(100, 0.12, 0.02), (100, 0.07, 0.07), (30, 0.25, 0.03)])
def test_gain_interval_covers_the_true_gain(pairs, won, lost):
    gates = np.random.default_rng(0).multinomial(pairs, [won, lost, 1 - won - lost], 2000)
    intervals = [
        compute_gain_interval([1] * wins + [-1] * losses + [0] * ties, [1] * pairs) for wins, losses, ties in gates
    ]
    assert 0.935 < np.mean([low <= won - lost <= high for low, high in intervals]) < 0.985


def test_gain_interval_covers_the_true_gain_when_groups_are_correlated():
    rng = np.random.default_rng(0)
    sizes, signs = rng.integers(1, 7, (1000, 60)), rng.choice([1, -1, 0], (1000, 60), p=[0.25, 0.1, 0.65])
    intervals = map(compute_gain_interval, sizes * signs, sizes, strict=False)
    assert 0.92 < np.mean([low <= 0.15 <= high for low, high in intervals]) < 0.985


@pytest.mark.parametrize("largest", [2, 50, 1000])
def test_sign_flip_p_matches_direct_convolution_on_long_inputs(largest):
    differences = np.random.default_rng(largest).integers(-largest, largest + 1, 300).tolist()
    distribution = np.ones(1)
    for magnitude in map(abs, differences):
        distribution = (np.pad(distribution, (magnitude, 0)) + np.pad(distribution, (0, magnitude))) / 2
    expected = distribution[sum(value for value in differences if value > 0) :].sum()
    assert compute_sign_flip_p_value(differences) == pytest.approx(expected, abs=1e-10)


def test_sign_flip_p_handles_10000_differences_of_up_to_1000():
    differences = np.random.default_rng(0).integers(-1000, 1001, 10_000).tolist()
    normal_tail = math.erfc(sum(differences) / math.hypot(*differences) / math.sqrt(2)) / 2
    assert compute_sign_flip_p_value(differences) == pytest.approx(normal_tail, abs=1e-3)
    assert (
        compute_sign_flip_p_value(map(abs, differences)),
        compute_sign_flip_p_value(-abs(value) for value in differences),
    ) == (1e-10, 1)


def test_power_matches_the_papers_gate():
    assert [round(power(100, gain), 2) for gain in (0.03, 0.05, 0.1)] == [0.14, 0.29, 0.83]


@given(st.integers(0, 400), st.floats(0.01, 1), st.sampled_from([0.01, 0.05, 0.1]))
def test_power_is_at_most_alpha_without_a_gain(tasks, discordant, alpha):
    assert power(tasks, 0, alpha, discordant) <= alpha


@pytest.mark.parametrize("tasks", [10, 40, 100])
def test_detectable_gain_is_the_smallest_with_the_target_power(tasks):
    gain = detectable_gain(tasks)
    assert power(tasks, gain - 0.001) < 0.8 <= power(tasks, gain)


@pytest.mark.parametrize("gain", [0.05, 0.2, 1.0])
def test_tasks_needed_reaches_the_target_power(gain):
    tasks = tasks_needed(gain)
    assert power(tasks - 1, gain) < 0.8 <= power(tasks, gain)


def test_detectable_gain_and_tasks_needed_return_none_when_unreachable():
    assert detectable_gain(4) is None
    assert tasks_needed(0) is None
