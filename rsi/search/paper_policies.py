"""The paper's search: one batch of unused proposal tasks, then every development task, each judged by its sum."""

import random
from collections.abc import Hashable
from dataclasses import dataclass

from rsi.search.challenger import Challenger
from rsi.search.task_sampler import TaskSampler


@dataclass(frozen=True)
class PaperScreeningPolicy:
    sampler: TaskSampler
    batch_size: int
    rng: random.Random

    def select_tasks[S: Hashable](self, challenger: Challenger[S]) -> list[str]:
        new, used = self.sampler.take_unused_tasks(self.batch_size), self.sampler.used_tasks
        return new + self.rng.sample(used, min(self.batch_size - len(new), len(used)))

    def decide_acceptance[S: Hashable](self, challenger: Challenger[S], accepted_edit_count: int) -> bool | None:
        return challenger.screen.net_wins > 0


@dataclass(frozen=True)
class PaperDevelopmentPolicy:
    sampler: TaskSampler
    batch_size: int  # all of them

    def select_tasks[S: Hashable](self, challenger: Challenger[S]) -> list[str]:
        return [*self.sampler.used_tasks, *self.sampler.take_unused_tasks(self.batch_size)]

    def decide_acceptance[S: Hashable](self, challenger: Challenger[S], accepted_edit_count: int) -> bool | None:
        counts = challenger.development
        assert counts is not None
        if not counts.tasks and self.sampler.has_more_tasks(challenger.results):
            return None  # it was just rebased onto a new incumbent
        return counts.net_wins > 0
