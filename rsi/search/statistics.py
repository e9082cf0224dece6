"""Exact tests on paired results, and what they can detect. Rates and gains are fractions.

Only `scipy.special` is used: `scipy.stats` takes seconds to import, and `rsi gate` should not.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

DEFAULT_DISCORDANCE = 0.14  # the share of pairs that only one arm passed, in the paper's gate
MIN_LOSS_RATE = 0.02  # and the share that its winner lost: even a large gain is assumed to lose these
MAX_TASKS = 100_000


def compute_mcnemar_p_value(wins: int, losses: int) -> float:
    """Return the one-sided exact McNemar p-value: P(X >= `wins`) for X ~ Binomial(`wins` + `losses`, 0.5)."""
    if wins == 0:
        return 1.0
    # Rounded, so that 1/32 is not a last bit above an alpha of 1/32.
    return float(f"{special.betainc(wins, losses + 1, 0.5):.13g}")


def compute_sign_flip_p_value(differences: Iterable[int]) -> float:
    """Return the probability of a sum this high or higher, if each difference were as likely to have the other sign.

    Each difference must be independent of the others: pass one sum for a group of tasks or for the repeats of a task.
    If all nonzero differences have one magnitude, this is McNemar's test.
    """
    nonzero = [difference for difference in differences if difference]
    magnitudes = Counter(map(abs, nonzero))
    if len(magnitudes) <= 1:
        wins = sum(difference > 0 for difference in nonzero)
        return compute_mcnemar_p_value(wins, len(nonzero) - wins)
    # By Hoeffding's inequality, the probability of a sum beyond 8 standard deviations is under 1e-13.
    bound = math.ceil(8 * math.hypot(*nonzero))
    threshold = max(-bound, min(bound, sum(nonzero))) - 0.5
    # Invert the characteristic function, which is a product of cosines (the discrete Gil-Pelaez formula).
    half_period = 2 * bound + 2
    frequencies = np.pi * np.arange(1, half_period, 2) / half_period
    characteristic = np.ones_like(frequencies)
    for magnitude, count in magnitudes.most_common():
        characteristic *= np.cos(frequencies * magnitude) ** count
        significant = np.abs(characteristic) > 1e-15  # terms only shrink, and dropping them keeps the time linear
        frequencies, characteristic = frequencies[significant], characteristic[significant]
    tail = 0.5 - np.sum(characteristic * np.sin(frequencies * threshold) / np.sin(frequencies / 2)) / half_period
    return min(1.0, max(round(float(tail), 10), 1e-10))  # smaller values are within the rounding error


def compute_gain_interval(differences: Sequence[int], pair_counts: Sequence[int]) -> tuple[float, float]:
    """Return a 95% interval for the gain, from each group's net wins and number of pairs.

    The variance is cluster-robust, after adding one all-win and one all-loss group of the mean size. With one pair in
    each group, this is Bonett and Price's interval, which stays accurate with few discordant pairs.
    """
    mean_size = np.mean(pair_counts)
    sums, sizes = np.append(differences, [mean_size, -mean_size]), np.append(pair_counts, [mean_size, mean_size])
    center = float(sums.sum() / sizes.sum())
    margin = float(special.ndtri(0.975) * np.linalg.norm(sums - center * sizes) / sizes.sum())
    return max(-1.0, center - margin), min(1.0, center + margin)


def power(tasks: int, gain: float, alpha: float = 0.05, discordant: float = DEFAULT_DISCORDANCE) -> float:
    """Return the probability that a gate of `tasks` pairs releases a strategy whose true gain is `gain`."""
    discordant = min(1.0, max(discordant, abs(gain) + 2 * MIN_LOSS_RATE))
    counts = np.arange(1, tasks + 1)  # of discordant pairs; with none, nothing is released
    probabilities = special.bdtrc(counts - 1, tasks, discordant) - special.bdtrc(counts, tasks, discordant)
    total = 0.0
    for count in counts[probabilities > 1e-12].tolist():
        critical_wins = _find_critical_wins(count, alpha)
        total += probabilities[count - 1] * special.bdtrc(critical_wins - 1, count, (1 + gain / discordant) / 2)
    return min(1.0, float(total))


def detectable_gain(
    tasks: int, alpha: float = 0.05, target: float = 0.8, discordant: float = DEFAULT_DISCORDANCE
) -> float | None:
    """Return the smallest gain, to 0.001, that is released with probability `target`, or None if there is none."""
    thousandths = bisect_left(range(1001), target, key=lambda gain: power(tasks, gain / 1000, alpha, discordant))
    return thousandths / 1000 if thousandths <= 1000 else None


def tasks_needed(
    gain: float, alpha: float = 0.05, target: float = 0.8, discordant: float = DEFAULT_DISCORDANCE
) -> int | None:
    """Return the gate size that releases `gain` with probability `target`, or None if it exceeds MAX_TASKS."""
    upper_bound = 1
    while power(upper_bound, gain, alpha, discordant) < target:
        if upper_bound == MAX_TASKS:
            return None
        upper_bound = min(2 * upper_bound, MAX_TASKS)
    return bisect_left(
        range(upper_bound), target, lo=upper_bound // 2, key=lambda tasks: power(tasks, gain, alpha, discordant)
    )


def _find_critical_wins(discordant: int, alpha: float) -> int:
    """Return the fewest significant wins among `discordant` pairs, or `discordant` + 1 if no number is."""
    counts = range(discordant + 1)
    return bisect_left(counts, True, key=lambda wins: compute_mcnemar_p_value(wins, discordant - wins) <= alpha)
