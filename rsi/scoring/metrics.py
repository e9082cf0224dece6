"""The paper's rates. Tasks have equal weight, errors count against a suite, and an undefined rate is None."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean, harmonic_mean
from typing import get_args

from more_itertools import interleave_longest, map_reduce

from rsi.core.frozen_model import FrozenModel
from rsi.scoring.outcome import FailureClass, SuiteOutcome
from rsi.tasks.suite import Verdict

Interval = tuple[float, float]


class Rates(FrozenModel):
    """Each rate is over the tasks that have the programs it needs.

    It is None if no task has, or if scoring stopped before some verdict that it needs: scoring stops at a
    failure, so the outcomes that ran to the end are a biased sample.
    """

    tasks: int
    panel_tasks: int  # those with an invalid program: the denominator of Joint Success
    joint_success: float | None
    reference_acceptance: float | None
    valid_acceptance: float | None  # without the reference
    invalid_rejection: float | None
    harmonic_mean: float | None
    mutant_rejection: float | None  # fallback mutants rejected, over the tasks without an invalid program
    errors: int  # verdicts on the initial program, the reference and the panel
    joint_success_interval: Interval | None  # Wilson, 95%
    reference_acceptance_interval: Interval | None


class PanelGrowth(FrozenModel):
    """Joint Success with the reference alone, then with 1, 2, ... more programs. Empty where it is undefined."""

    valid: tuple[float, ...] = ()
    invalid: tuple[float, ...] = ()
    alternating: tuple[float, ...] = ()


class ScoreSummary(Rates):
    by_source: dict[str, Rates]
    by_language: dict[str, Rates]
    growth: PanelGrowth
    failures: dict[FailureClass, int]


def summarise(results: Iterable[tuple[str, str, SuiteOutcome]]) -> ScoreSummary:
    """Summarize `results`, the source, language and outcome of each task."""
    results = list(results)
    outcomes = [outcome for _, _, outcome in results]
    failures = Counter(outcome.failure for outcome in outcomes)
    return ScoreSummary(
        **dict(compute_rates(outcomes)),
        by_source=_compute_group_rates((source, outcome) for source, _, outcome in results),
        by_language=_compute_group_rates((language, outcome) for _, language, outcome in results),
        growth=compute_panel_growth(outcomes),
        failures={failure: failures[failure] for failure in get_args(FailureClass)},
    )


def _compute_group_rates(labelled: Iterable[tuple[str, SuiteOutcome]]) -> dict[str, Rates]:
    groups = map_reduce(labelled, lambda pair: pair[0], lambda pair: pair[1], compute_rates)
    return dict(sorted(groups.items()))


def compute_rates(outcomes: Sequence[SuiteOutcome]) -> Rates:
    panels = [outcome for outcome in outcomes if outcome.invalid]
    joint = _compute_mean([_get_success(outcome, panel=True) for outcome in panels])
    reference = _compute_mean([_get_success(outcome, panel=False) for outcome in outcomes])
    valid = _compute_mean([_compute_rate(outcome.valid, "pass") for outcome in outcomes if outcome.valid])
    invalid = _compute_mean([_compute_rate(outcome.invalid, "fail") for outcome in panels])
    return Rates(
        tasks=len(outcomes),
        panel_tasks=len(panels),
        joint_success=joint,
        reference_acceptance=reference,
        valid_acceptance=valid,
        invalid_rejection=invalid,
        harmonic_mean=None if valid is None or invalid is None else harmonic_mean([valid, invalid]),
        mutant_rejection=_compute_mean([o.caught / len(o.mutants) for o in outcomes if o.mutants]),
        errors=sum((o.initial, o.reference, *o.valid, *o.invalid).count("error") for o in outcomes),
        joint_success_interval=None if joint is None else compute_wilson_interval(joint, len(panels)),
        reference_acceptance_interval=None if reference is None else compute_wilson_interval(reference, len(outcomes)),
    )


def _get_success(outcome: SuiteOutcome, *, panel: bool) -> bool | None:
    """Return whether all verdicts, with the panel's if `panel`, are correct; None if missing ones would decide."""
    comparisons: list[tuple[Verdict | None, Verdict]] = [(outcome.initial, "fail"), (outcome.reference, "pass")]
    if panel:
        comparisons += [(verdict, "pass") for verdict in outcome.valid]
        comparisons += [(verdict, "fail") for verdict in outcome.invalid]
    if outcome.disqualified or any(verdict not in (None, expected) for verdict, expected in comparisons):
        return False
    return True if all(verdict for verdict, _ in comparisons) else None


def _compute_rate(verdicts: Sequence[Verdict | None], expected: Verdict) -> float | None:
    return None if None in verdicts else verdicts.count(expected) / len(verdicts)


def _compute_mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None


def compute_wilson_interval(rate: float, trials: int, confidence: float = 0.95) -> Interval:
    """Return the Wilson interval, without scipy.stats, whose import takes longer than scoring a few tasks."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    center = rate + z**2 / (2 * trials)
    margin = z * sqrt(rate * (1 - rate) / trials + z**2 / (4 * trials**2))
    scale = 1 + z**2 / trials
    return 0.0 if rate == 0 else (center - margin) / scale, 1.0 if rate == 1 else (center + margin) / scale


def compute_panel_growth(outcomes: Sequence[SuiteOutcome]) -> PanelGrowth:
    """Return curves whose points are exact means over all orders of adding programs, so panel order is irrelevant."""
    panels = [outcome for outcome in outcomes if outcome.invalid]
    if not panels or any(o.reference_acceptance and None in (*o.valid, *o.invalid) for o in panels):
        return PanelGrowth()
    valid, invalid = ["valid"] * max(len(o.valid) for o in panels), ["invalid"] * max(len(o.invalid) for o in panels)

    def compute_curve(added: list[str]) -> tuple[float, ...]:
        sizes = [Counter(added[:size]) for size in range(len(added) + 1)]
        return tuple(fmean(_compute_success_rate(o, size["valid"], size["invalid"]) for o in panels) for size in sizes)

    alternating = compute_curve(list(interleave_longest(valid, invalid)))
    return PanelGrowth(valid=compute_curve(valid), invalid=compute_curve(invalid), alternating=alternating)


def _compute_success_rate(outcome: SuiteOutcome, valid: int, invalid: int) -> float:
    """Return the probability of correct verdicts on random samples of `valid` and `invalid` programs."""
    probability = float(outcome.reference_acceptance)
    for verdicts, expected, count in ((outcome.valid, "pass", valid), (outcome.invalid, "fail", invalid)):
        sample_size = min(count, len(verdicts))
        probability *= comb(verdicts.count(expected), sample_size) / comb(len(verdicts), sample_size)
    return probability
