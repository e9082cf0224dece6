"""Compares a screened challenger with the incumbent on development tasks, the most informative first."""

from collections.abc import Hashable
from dataclasses import dataclass

from rsi.search.challenger import Challenger
from rsi.search.screening_policy import exceeds_threshold, is_futile
from rsi.search.task_sampler import TaskSampler

MIN_TRACKED_TASKS = 25  # tasks before an edit is kept, or all of them if there are fewer
MIN_REUSED_NET_WINS = 2  # over screening and development, to accept an edit whose rollouts are mostly reused


@dataclass(frozen=True)
class DevelopmentPolicy:
    sampler: TaskSampler
    batch_size: int

    def select_tasks[S: Hashable](self, challenger: Challenger[S]) -> list[str]:
        return self.sampler.take_best_tasks(self.batch_size, skip=challenger.results)

    def decide_acceptance[S: Hashable](self, challenger: Challenger[S], accepted_edit_count: int) -> bool | None:
        counts, has_more = challenger.development, self.sampler.has_more_tasks(challenger.results)
        assert counts is not None
        if counts.is_weaker or (is_futile(challenger.effect) and not challenger.is_mostly_reused):
            return False
        if counts.tasks < (MIN_TRACKED_TASKS if has_more else 1):
            return None if has_more else False
        if challenger.is_mostly_reused:
            return counts.net_wins >= 0 and counts.net_wins + challenger.screen.net_wins >= MIN_REUSED_NET_WINS
        # The counts must agree with the effect model, which may not fit this agent.
        has_wins = counts.net_wins >= 0 and counts.wins + challenger.screen.wins
        if has_wins and exceeds_threshold(challenger.effect, accepted_edit_count):
            return True
        return None if has_more else False
