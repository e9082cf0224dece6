"""Stops a paid search whose gate is unlikely to release even a good winner."""

from collections.abc import Callable, Sequence

from rsi.core.errors import Stopped
from rsi.runs.settings import Settings
from rsi.scoring.outcome import Objective
from rsi.search.statistics import power, tasks_needed

FIXED_SHARE = 0.5  # of the initial strategy's failures, that the hypothetical winner fixes
MIN_POWER = 0.3
LOW_POWER_OVERRIDE = "plan.allow_low_power=true"


class LowPowerError(Stopped):
    """The initial strategy fails too rarely for a gate of this size."""


def find_size_problem(settings: Settings, validation_count: int) -> str | None:
    """Return a message if the gate's power is below MIN_POWER at every failure rate, else None."""
    alpha = settings.gate.alpha
    max_power = power(validation_count, FIXED_SHARE, alpha)
    if not settings.is_paid or settings.plan.allow_low_power or max_power >= MIN_POWER:
        return None
    return (
        f"{validation_count} validation tasks are too few at gate.alpha={alpha:g}: even if the initial strategy failed "
        f"every task, {_describe_power(max_power)}. Raise splits.validation or supply more tasks "
        f"({_describe_required_size(FIXED_SHARE, alpha)}, and more at a lower failure rate), "
        f"or add {LOW_POWER_OVERRIDE}"
    )


def find_min_failure_count(task_count: int, validation_count: int, alpha: float) -> int | None:
    """Return the fewest failures among `task_count` tasks that give the gate MIN_POWER, or None if none do."""
    counts = range(1, task_count + 1)
    return next((n for n in counts if power(validation_count, FIXED_SHARE * n / task_count, alpha) >= MIN_POWER), None)


def make_power_check(
    settings: Settings, objective: Objective, validation_count: int
) -> Callable[[Sequence[bool]], None] | None:
    """Return the `check_baseline` argument of `search`, or None for a free search.

    `plan.allow_low_power` disables the stop but not the measurement, so that adding it on resume replays the same run.
    """

    def check_baseline(successes: Sequence[bool]) -> None:
        failure_count, alpha = successes.count(False), settings.gate.alpha
        gain = FIXED_SHARE * failure_count / len(successes)
        gate_power = power(validation_count, gain, alpha)
        if settings.plan.allow_low_power or (failure_count and gate_power >= MIN_POWER):
            return
        cause = f"the initial strategy failed {failure_count} of {len(successes)} proposal tasks, so "
        remedies = ["harder tasks", "a weaker model="]
        if objective == "reference_acceptance":
            remedies.append("objective=joint_success (on tasks with panels)")
        if failure_count:
            cause += f"with {validation_count} validation tasks {_describe_power(gate_power)}"
            remedies.append(f"a larger splits.validation ({_describe_required_size(gain, alpha)})")
        else:
            cause += "there is no failure for a winner to fix"
        remedy = ", or ".join(remedies)
        raise LowPowerError(f"{cause}. Start a new run with {remedy}. To continue anyway, add {LOW_POWER_OVERRIDE}")

    return check_baseline if settings.is_paid else None


def _describe_power(gate_power: float) -> str:
    return (
        f"the gate would release a winner that fixed half of the failures with probability {gate_power:.1%}, "
        f"below the minimum of {MIN_POWER:.0%}"
    )


def _describe_required_size(gain: float, alpha: float) -> str:
    task_count = tasks_needed(gain, alpha)
    return f"80% power takes {task_count:,} validation tasks" if task_count else "no practical size reaches 80% power"
