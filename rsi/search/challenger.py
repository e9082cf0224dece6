"""An active challenger and its results so far."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Protocol

from rsi.search.effect_model import GaussianEstimate
from rsi.search.gate import WEAKER_ALPHA
from rsi.search.protocols import Attempt, AttemptStatus, Proposal, Rollout, Score, subtract_caught
from rsi.search.statistics import compute_sign_flip_p_value

type Results[S: Hashable] = dict[str, tuple[Rollout[S], Score]]  # one strategy's, by task
MIN_REUSED_FRACTION = 0.85  # a rollout that reuses this much is nearly free, and nearly deterministic given its parent


@dataclass
class PairedCounts:
    """A challenger's wins and losses against the incumbent."""

    tasks: int = 0
    wins: int = 0
    losses: int = 0
    caught_differences: list[int] = field(default_factory=list)

    @property
    def net_wins(self) -> int:
        return self.wins - self.losses

    @property
    def is_weaker(self) -> bool:
        """Whether the gate's check for weaker tests would reject the challenger."""
        return sum(self.caught_differences) > 0 and compute_sign_flip_p_value(self.caught_differences) <= WEAKER_ALPHA

    def add(self, incumbent: Score, challenger: Score) -> None:
        """Count one task's paired scores as a win, loss or tie, and record the difference in caught programs."""
        self.tasks += 1
        self.wins += challenger.success and not incumbent.success
        self.losses += incumbent.success and not challenger.success
        if (difference := subtract_caught(incumbent, challenger)) is not None:
            self.caught_differences.append(difference)

    def __str__(self) -> str:
        return f"won {self.wins} and lost {self.losses} of {self.tasks}"


@dataclass(eq=False)
class Challenger[S: Hashable]:
    number: int
    parent: S
    strategy: S
    proposal: Proposal[S]
    cost: float  # of proposing it and of its own rollouts
    effect: GaussianEstimate = field(default_factory=GaussianEstimate)
    screen: PairedCounts = field(default_factory=PairedCounts)
    development: PairedCounts | None = None  # set once it passes screening
    results: Results[S] = field(default_factory=dict)
    screened: set[str] = field(default_factory=set)  # also under earlier parents
    reused: list[float] = field(default_factory=list)  # by each rollout, also under earlier parents

    @property
    def is_mostly_reused(self) -> bool:
        return bool(self.reused) and fmean(self.reused) >= MIN_REUSED_FRACTION

    def record_result(self, rollout: Rollout[S], score: Score, incumbent: Score) -> None:
        self.results[rollout.task] = rollout, score
        self.cost += score.cost
        self.reused.append(score.reused)
        (self.development or self.screen).add(incumbent, score)
        if not self.development:
            self.screened.add(rollout.task)

    def rebase_onto(self, parent: S, strategy: S) -> None:
        """Apply the edit to a new incumbent, `parent`, and discard the results against the previous one."""
        self.parent, self.strategy, self.results = parent, strategy, {}
        self.development = self.development and PairedCounts()

    def to_attempt(self, status: AttemptStatus, reason: str = "") -> Attempt[S]:
        """Return this challenger's final record, with a lesson that states its counts and `reason`."""
        lesson = f"It {self.screen} screen tasks"
        if self.development:
            lesson += f", then {self.development} development tasks"
            reason = reason or ("its tests catch fewer invalid programs" if self.development.is_weaker else "")
        reason = reason or ("a likely gain" if status == "kept" else "too little sign of a gain")
        return Attempt(
            self.number,
            self.parent,
            replace(self.proposal, strategy=self.strategy),
            status,
            self.screen.wins,
            self.screen.losses,
            self.development.net_wins if self.development else None,
            f"{lesson}: {reason}.",
        )


class AcceptancePolicy(Protocol):
    """Selects the next tasks for a challenger in one phase (screening or development) and judges the results."""

    def select_tasks[S: Hashable](self, challenger: Challenger[S]) -> list[str]: ...

    def decide_acceptance[S: Hashable](self, challenger: Challenger[S], accepted_edit_count: int) -> bool | None:
        """Return whether `challenger` passes this phase, or None if it must run more tasks."""
