"""Samples the tasks of one split by expected information per cost."""

import heapq
import random
from collections import deque
from collections.abc import Container, Sequence

from rsi.search.cost_tracker import CostTracker
from rsi.search.effect_model import TaskEaseModel

UNUSED_TASK_PRIORITY = 0.07  # an unused task is preferred below this, although the incumbent must run it too
MIN_RELATIVE_COST = 0.3  # so that low cost alone never selects a task


class TaskSampler:
    def __init__(
        self, tasks: Sequence[str], ease: TaskEaseModel, cost_tracker: CostTracker, rng: random.Random
    ) -> None:
        self._ease, self._cost_tracker = ease, cost_tracker
        self._unused = deque(rng.sample(sorted(tasks), len(tasks)))
        self._priorities: dict[str, float] = {}  # of the tasks that have been run and may be run again
        self._removed: set[str] = set()

    @property
    def used_tasks(self) -> list[str]:
        return list(self._priorities)

    def get_priority(self, task: str) -> float:
        return self._priorities[task]

    def update_priority(self, task: str) -> None:
        """Recompute the priority of `task` after a new result."""
        if task not in self._removed:
            # The cost is squared because a cheap task's estimate is reused by many challengers.
            cost = max(self._cost_tracker.get_relative_cost(task), MIN_RELATIVE_COST)
            self._priorities[task] = self._ease.get_expected_information(task) / cost**2

    def remove_task(self, task: str) -> None:
        self._removed.add(task)
        self._priorities.pop(task, None)

    def take_unused_tasks(self, count: int) -> list[str]:
        """Remove and return up to `count` tasks that have never run."""
        return [self._unused.popleft() for _ in range(min(count, len(self._unused)))]

    def take_best_tasks(self, count: int, skip: Container[str], *, used_first: bool = False) -> list[str]:
        """Return up to `count` tasks with the highest priority, excluding those in `skip`."""
        best = heapq.nlargest(
            count, (task for task in self._priorities if task not in skip), key=self._priorities.__getitem__
        )
        preferred_count = sum(used_first or self._priorities[task] >= UNUSED_TASK_PRIORITY for task in best)
        unused = self.take_unused_tasks(count - preferred_count)
        return best[: count - len(unused)] + unused

    def has_more_tasks(self, skip: Container[str]) -> bool:
        return bool(self._unused) or any(task not in skip for task in self._priorities)
