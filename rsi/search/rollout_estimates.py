"""Estimates the number of rollouts in a search. Each counts in full, although reuse makes many cheaper."""

import math

from rsi.search.cost_tracker import GATE_MARGIN
from rsi.search.development_policy import MIN_TRACKED_TASKS
from rsi.search.failure_sampler import MIN_FAILURES_READ
from rsi.search.screening_policy import INITIAL_TASK_COUNT
from rsi.search.settings import SearchSettings

# Rough means over searches of the simulated world, where half of the rollouts succeed.
EXPLORATION_ROLLOUTS = 2 * MIN_FAILURES_READ  # rollouts that find the first failures
EXTRA_SCREENING_TASKS = 8  # tasks beyond the first batch
DEVELOPMENT_TASKS = 35
SCREENING_PASS_RATE = 0.2  # the share of challengers that pass the screen


def count_first_challengers(settings: SearchSettings) -> int:
    """Return the number of edits that are proposed before screening starts."""
    return min(settings.max_active_challengers, settings.challengers or settings.max_active_challengers)


def estimate_minimum_rollouts(
    settings: SearchSettings, development_tasks: int, gate_tasks: int, baseline_tasks: int = 0
) -> int:
    """Return the rollouts needed to screen and track one challenger, plus the gate's reserve."""
    tracked = development_tasks if settings.method == "paper" else min(development_tasks, MIN_TRACKED_TASKS)
    screens = count_first_challengers(settings) * 2 * settings.screen_size
    return (
        _count_exploration_rollouts(settings, baseline_tasks)
        + screens
        + 2 * tracked
        + math.ceil(GATE_MARGIN * 2 * gate_tasks)
    )


def estimate_expected_rollouts(
    settings: SearchSettings, development_tasks: int, gate_tasks: int, challengers: int, baseline_tasks: int = 0
) -> int:
    """Return the mean number of rollouts for `challengers` edits and a complete gate."""
    if settings.method == "paper":
        survivors = min(0.35, 0.025 * settings.screen_size) * challengers  # a small batch mostly ends in a tie
        screen, track = 2.0 * settings.screen_size, (min(1, survivors) + survivors) * development_tasks
    else:
        survivors = SCREENING_PASS_RATE * challengers
        # The incumbent runs the never-used tasks, and about half of the rest anew after each kept edit.
        screen = INITIAL_TASK_COUNT + 1.4 * (settings.screen_size + EXTRA_SCREENING_TASKS)
        track = (min(1, survivors) + 1.4 * survivors) * min(development_tasks, DEVELOPMENT_TASKS)
    return round(_count_exploration_rollouts(settings, baseline_tasks) + challengers * screen + track + 2 * gate_tasks)


def _count_exploration_rollouts(settings: SearchSettings, baseline_tasks: int) -> int:
    batch = settings.screen_size * settings.max_active_challengers
    return max(baseline_tasks, math.ceil(EXPLORATION_ROLLOUTS / batch) * batch)
