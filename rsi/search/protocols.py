"""The search's interfaces: an evaluator, a proposer and an observer.

`S` is the strategy's type, which the search only hashes and compares. Tasks are opaque names.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

SplitRole = Literal["proposal", "development", "validation"]
RolloutPurpose = Literal["explore", "screen", "track", "gate"]
AttemptStatus = Literal["invalid", "dropped", "rejected", "kept"]  # not built; failed the screen; failed on development


@dataclass(frozen=True)
class Rollout[S: Hashable]:
    strategy: S
    task: str
    draw: int  # which repeat this is; rollouts with the same draw share the stages that their strategies share
    purpose: RolloutPurpose
    challenger: int | None = field(default=None, compare=False)  # its number, if the strategy is one being tried


@dataclass(frozen=True)
class Score:
    success: bool
    cost: float = 1.0  # what this rollout added to the spend; reused stages are free
    caught: int | None = None  # invalid programs caught; known at least in the gate, where the task has any
    reused: float = 0.0  # the share of its inference that earlier rollouts had already done
    reference_accepted: bool | None = None  # whether the suite passed on the reference; `success` if None

    @property
    def comparable_caught(self) -> int | None:
        """`caught`, or None if the suite rejects the reference, since its rejections then measure nothing."""
        accepted = self.success if self.reference_accepted is None else self.reference_accepted
        return self.caught if accepted else None


def subtract_caught(baseline: Score, challenger: Score) -> int | None:
    """Return how many fewer invalid programs `challenger` caught, or None unless both counts are comparable."""
    if baseline.comparable_caught is None or challenger.comparable_caught is None:
        return None
    return baseline.comparable_caught - challenger.comparable_caught


class Evaluator[S: Hashable](Protocol):
    def evaluate(self, rollouts: Sequence[Rollout[S]]) -> list[Score | None]:
        """Run `rollouts`, concurrently if possible. A None score means that the task's environment is broken."""


@dataclass(frozen=True)
class Proposal[S: Hashable]:
    """One edit. `strategy` is its parent with it, or None if the edit was refused; `reason` then says why."""

    strategy: S | None
    component: str
    summary: str
    reason: str = ""
    cost: float = 0.0
    read_failures: bool = True  # if not, their tasks may still screen edits


@dataclass(frozen=True)
class Attempt[S: Hashable]:
    """An edit and its result. Development results are totals only, so a proposer may read every field."""

    number: int
    parent: S
    proposal: Proposal[S]
    fate: AttemptStatus
    wins: int = 0  # in the screen
    losses: int = 0
    development: int | None = None  # net wins over its parent
    lesson: str = ""  # a one-sentence summary for the proposer


class Proposer[S: Hashable](Protocol):
    def components(self, strategy: S) -> Sequence[str]:
        """Return the names of the editable components of `strategy`."""

    def propose(
        self, parent: S, component: str, failures: Sequence[Rollout[S]], history: Sequence[Attempt[S]]
    ) -> Proposal[S]:
        """Return an edit of `component` in `parent`, based on `failures`, which are rollouts of proposal tasks."""

    def graft(self, strategy: S, proposal: Proposal[S]) -> S | None:
        """Return `strategy` with the edit of `proposal` applied, or None if it does not apply."""


@dataclass(frozen=True)
class ProposalEvent[S: Hashable]:
    number: int
    parent: S
    proposal: Proposal[S]


@dataclass(frozen=True)
class ScreeningEvent:
    """The running count of a challenger's screen."""

    number: int
    wins: int
    losses: int


@dataclass(frozen=True)
class TrackingEvent[S: Hashable]:
    """The incumbent, and its score on the development tasks that it has run."""

    strategy: S
    successes: int
    tasks: int
    spend: float


type Observer[S: Hashable] = Callable[[ProposalEvent[S] | ScreeningEvent | Attempt[S] | TrackingEvent[S]], None]
