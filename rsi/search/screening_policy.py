"""Screens a challenger on small batches of proposal tasks, until it is accepted or another edit is more promising."""

from collections.abc import Hashable
from dataclasses import dataclass

from rsi.search.challenger import Challenger
from rsi.search.effect_model import GaussianEstimate
from rsi.search.task_sampler import TaskSampler

INITIAL_TASK_COUNT = 2  # never-used tasks; they also supply the proposer with new failures
MAX_BATCHES = 12
# Reject a challenger if mean + 1 SD of its effect is below this. The prior gives 0.35, so one loss usually suffices.
FUTILITY_THRESHOLD = 0.28
CONFIDENCE, CONFIDENCE_PER_EDIT = 0.4, 0.05  # in standard deviations
REUSED_MAX_NET_WINS, REUSED_MAX_NET_LOSSES = 3, 2  # end the screening of an edit whose rollouts are mostly reused


def is_futile(effect: GaussianEstimate) -> bool:
    return effect.get_bound(+1) < FUTILITY_THRESHOLD


def exceeds_threshold(effect: GaussianEstimate, accepted_edit_count: int) -> bool:
    """Return whether `effect` is credibly positive. Accepted edits raise the threshold, as less gain remains."""
    return effect.get_bound(-(CONFIDENCE + CONFIDENCE_PER_EDIT * accepted_edit_count)) > 0


@dataclass(frozen=True)
class ScreeningPolicy:
    sampler: TaskSampler
    batch_size: int

    def select_tasks[S: Hashable](self, challenger: Challenger[S]) -> list[str]:
        unused = [] if challenger.screened else self.sampler.take_unused_tasks(min(INITIAL_TASK_COUNT, self.batch_size))
        # An unused task costs a full rollout of the incumbent, which a mostly reused challenger avoids.
        count = self.batch_size - len(unused)
        return unused + self.sampler.take_best_tasks(count, challenger.screened, used_first=challenger.is_mostly_reused)

    def decide_acceptance[S: Hashable](self, challenger: Challenger[S], accepted_edit_count: int) -> bool | None:
        counts = challenger.screen
        if challenger.is_mostly_reused:  # its rollouts add almost no noise, so the raw counts are reliable
            has_more = self.sampler.has_more_tasks(challenger.screened) and counts.tasks < MAX_BATCHES * self.batch_size
            is_undecided = -REUSED_MAX_NET_LOSSES < counts.net_wins < REUSED_MAX_NET_WINS
            return None if has_more and is_undecided else counts.net_wins > 0
        if is_futile(challenger.effect):
            return False
        if counts.net_wins > 0 and exceeds_threshold(challenger.effect, accepted_edit_count):
            return True
        if not self.sampler.has_more_tasks(challenger.screened):
            return counts.net_wins > 0 or counts.tasks == 0  # too few tasks to tell, so development decides
        return False if counts.tasks >= MAX_BATCHES * self.batch_size else None
