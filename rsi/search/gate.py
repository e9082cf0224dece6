"""The release gate: an exact paired test that uses the validation tasks once."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from pydantic import Field

from rsi.core.frozen_model import FrozenModel
from rsi.search.decision import Decision
from rsi.search.protocols import Evaluator, Rollout, Score, subtract_caught
from rsi.search.statistics import compute_gain_interval, compute_mcnemar_p_value, compute_sign_flip_p_value

ScorePair = tuple[Score, Score]  # the initial strategy's, then the winner's
MAX_DROPPED_FRACTION = 0.05
WEAKER_ALPHA = 0.05


class GateSettings(FrozenModel):
    alpha: float = Field(0.05, gt=0, lt=1)
    complete: bool = False  # run every pair, even once a release is impossible


def run_gate[S: Hashable](
    initial: S,
    winner: S,
    tasks: Sequence[str],
    evaluator: Evaluator[S],
    settings: GateSettings,
    *,
    seed: int,
    width: int = 1,
) -> Decision:
    """Run both strategies on each task, `width` rollouts at a time, until the decision is known."""
    pending = _schedule_rollouts(initial, winner, tasks, seed)
    pairs: list[ScorePair] = []
    dropped: list[str] = []
    batch_size = max(1, (width + 1) // 2)
    while pending and len(dropped) <= MAX_DROPPED_FRACTION * len(tasks):
        if pairs and not settings.complete and not _can_release(pairs, len(pending), settings.alpha):
            reason = f"the gate stopped early, since winning its last {len(pending)} pairs would not have been enough"
            return _create_inconclusive_decision(pairs, settings.alpha, reason, dropped, stopped_early=True)
        batch, pending = pending[:batch_size], pending[batch_size:]
        rollouts = [rollout for arms in batch for rollout in arms]
        scores = evaluator.evaluate(rollouts)
        for (lead, _), first, second in zip(batch, scores[::2], scores[1::2], strict=True):
            if first is None or second is None:
                dropped.append(lead.task)
            else:
                pairs.append((first, second) if lead.strategy == initial else (second, first))
    if len(dropped) > MAX_DROPPED_FRACTION * len(tasks):
        cause = f"{len(dropped)} of {len(tasks)} tasks (over {MAX_DROPPED_FRACTION:.0%}) did not run"
        return _create_inconclusive_decision(pairs, settings.alpha, f"there is no verdict, as {cause}", dropped)
    return decide(pairs, settings.alpha).model_copy(update={"dropped": tuple(dropped)})


def decide(pairs: Sequence[ScorePair], alpha: float = 0.05, groups: Sequence[Hashable] | None = None) -> Decision:
    """Release if the challenger wins significantly more, unless it catches significantly fewer invalid programs.

    `groups` has one key for each pair. Pairs with equal keys, such as related tasks or the repeats of one task, are
    summed and count as one observation. By default every pair is independent.
    """
    if not pairs:
        return _create_inconclusive_decision(pairs, alpha, "there is no verdict without pairs", [])
    counts = _count_outcomes(pairs)
    wins, losses = counts["wins"], counts["losses"]
    keys = range(len(pairs)) if groups is None else groups
    net_wins = _sum_by_group([new.success - old.success for old, new in pairs], keys)
    p_value = compute_sign_flip_p_value(net_wins)
    caught_differences = _sum_by_group([subtract_caught(old, new) for old, new in pairs], keys)
    weaker_p_value = compute_sign_flip_p_value(caught_differences) if caught_differences else None
    is_weaker = weaker_p_value is not None and weaker_p_value <= WEAKER_ALPHA
    grouping = f" in {len(net_wins)} group{'s' * (len(net_wins) > 1)}" if len(net_wins) < len(pairs) else ""
    reason = f"won {wins} and lost {losses} of {len(pairs)} pairs{grouping}, which "
    if p_value <= alpha:
        reason += "is significant"
    else:
        is_worse = compute_sign_flip_p_value(-net for net in net_wins) <= alpha
        reason += "is significantly worse" if is_worse else "could be chance"
    if is_weaker:
        deficit = sum(caught_differences)
        reason += f"; its tests are weaker, catching {deficit} fewer invalid programs (p = {weaker_p_value:.2g})"
    return Decision(
        **counts,
        p_value=p_value,
        alpha=alpha,
        released=p_value <= alpha and not is_weaker,
        reason=reason,
        gain=(wins - losses) / len(pairs),
        interval=compute_gain_interval(net_wins, _sum_by_group([1] * len(pairs), keys)),
        weaker_p_value=weaker_p_value,
    )


def _sum_by_group(values: Sequence[int | None], groups: Sequence[Hashable]) -> list[int]:
    """Return each group's sum, skipping None. A group that has only None is omitted."""
    sums: dict[Hashable, int] = defaultdict(int)
    for group, value in zip(groups, values, strict=True):
        if value is not None:
            sums[group] += value
    return list(sums.values())


def _schedule_rollouts[S: Hashable](initial: S, winner: S, tasks: Sequence[str], seed: int) -> list[list[Rollout[S]]]:
    """Shuffle the tasks and each task's two rollouts, so that drift in a provider favours neither strategy."""
    rng = random.Random(f"gate {seed}")
    return [
        [Rollout(strategy, task, 0, "gate") for strategy in rng.sample([initial, winner], 2)]
        for task in rng.sample(sorted(tasks), len(tasks))
    ]


def _can_release(pairs: Sequence[ScorePair], remaining_count: int, alpha: float) -> bool:
    """Return whether winning all `remaining_count` pairs would be significant."""
    counts = _count_outcomes(pairs)
    return compute_mcnemar_p_value(counts["wins"] + remaining_count, counts["losses"]) <= alpha


def _count_outcomes(pairs: Sequence[ScorePair]) -> dict[str, Any]:
    counts = Counter((old.success, new.success) for old, new in pairs)
    return {
        "pairs": len(pairs),
        "both": counts[True, True],
        "neither": counts[False, False],
        "wins": counts[False, True],
        "losses": counts[True, False],
    }


def _create_inconclusive_decision(
    pairs: Sequence[ScorePair], alpha: float, reason: str, dropped: Sequence[str], stopped_early: bool = False
) -> Decision:
    """Return the counts without a p-value or a gain, which would be biased for an incomplete gate."""
    fields = {"alpha": alpha, "reason": reason, "dropped": dropped, "stopped_early": stopped_early}
    return Decision.model_validate({**_count_outcomes(pairs), **fields, "p_value": None, "released": False})
