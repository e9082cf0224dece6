"""The search loop: propose one edit, screen it, evaluate it on development tasks, and accept or reject it.

The loop is deterministic given the seed, the settings and the results, so a run resumes by replay. The budget only
determines where it stops, so a higher budget continues the same search.
"""

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from rsi.core.errors import BudgetExceededError
from rsi.search.challenger import AcceptancePolicy, PairedCounts
from rsi.search.challenger_scheduler import ChallengerScheduler
from rsi.search.cost_tracker import CostTracker, SearchBudgetError, WastedCostFunction
from rsi.search.development_policy import DevelopmentPolicy
from rsi.search.paired_evaluator import PairedEvaluator
from rsi.search.paper_policies import PaperDevelopmentPolicy, PaperScreeningPolicy
from rsi.search.protocols import Attempt, Evaluator, Observer, Proposer, ScreeningEvent
from rsi.search.screening_policy import ScreeningPolicy
from rsi.search.settings import BASELINE_TASKS, SearchSettings

__all__ = ["SearchResult", "SearchSettings", "search"]


@dataclass(frozen=True)
class SearchResult[S: Hashable]:
    winner: S  # the initial strategy if nothing beat it
    stopped_because: str  # for display
    attempts: tuple[Attempt[S], ...]  # in order of completion, without those that the budget interrupted
    spend: float


def search[S: Hashable](
    initial: S,
    proposal_tasks: Sequence[str],
    development_tasks: Sequence[str],
    evaluator: Evaluator[S],
    proposer: Proposer[S],
    settings: SearchSettings,
    *,
    seed: int,
    budget: float | None,
    gate_tasks: int,
    observe: Observer[S] | None = None,
    losses: WastedCostFunction | None = None,
    check_baseline: Callable[[Sequence[bool]], None] | None = None,
) -> SearchResult[S]:
    """Improve `initial`, leaving enough of the budget for a gate of `gate_tasks` pairs.

    With `check_baseline`, `initial` first runs BASELINE_TASKS proposal tasks, whose results the search then uses. The
    callback gets the success of each, and may raise to stop the search.
    """
    rng, observe = random.Random(seed), observe or (lambda event: None)
    cost_tracker = CostTracker(budget, gate_tasks, losses)
    paired = PairedEvaluator(initial, (proposal_tasks, development_tasks), evaluator, cost_tracker, settings, rng)
    scheduler = ChallengerScheduler(paired, proposer, cost_tracker, settings, rng, observe)
    screening, development = _create_policies(paired, settings, len(development_tasks), rng)
    try:
        if check_baseline and (successes := paired.measure_incumbent(BASELINE_TASKS)):
            check_baseline(successes)
        while challengers := scheduler.propose_challengers():
            paired.compare_challengers(
                {
                    active: (development if active.development else screening).select_tasks(active)
                    for active in challengers
                }
            )
            for challenger in challengers:
                if challenger not in scheduler.active_challengers:
                    continue  # it conflicts with an edit that was accepted in this round
                if challenger.development is None:
                    observe(ScreeningEvent(challenger.number, challenger.screen.wins, challenger.screen.losses))
                    if is_accepted := screening.decide_acceptance(challenger, paired.accepted_edit_count):
                        challenger.development = PairedCounts()
                    elif is_accepted is not None:
                        scheduler.finish_challenger(challenger, "dropped")
                elif (is_accepted := development.decide_acceptance(challenger, paired.accepted_edit_count)) is not None:
                    scheduler.finish_challenger(challenger, "kept" if is_accepted else "rejected")
        stopped_because = scheduler.stop_reason
    except SearchBudgetError:
        if all(attempt.fate == "invalid" for attempt in scheduler.attempts):
            reserve = f"{cost_tracker.gate_reserve:.2f} held for the gate"
            raise BudgetExceededError(f"the budget ended before any challenger was judged, with {reserve}") from None
        stopped_because = "the rest of the budget is held for the gate"
    return SearchResult(paired.incumbent, stopped_because, tuple(scheduler.attempts), cost_tracker.total)


def _create_policies[S: Hashable](
    paired: PairedEvaluator[S], settings: SearchSettings, task_count: int, rng: random.Random
) -> tuple[AcceptancePolicy, AcceptancePolicy]:
    """Return the screening policy and the development policy for `settings.method`."""
    size = settings.screen_size
    if settings.method == "paper":
        return PaperScreeningPolicy(paired.proposal, size, rng), PaperDevelopmentPolicy(paired.development, task_count)
    return ScreeningPolicy(paired.proposal, size), DevelopmentPolicy(paired.development, size)
