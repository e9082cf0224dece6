"""Selects the failed rollouts that the proposer reads. A task that it has read can no longer screen an edit."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from rsi.search.protocols import Rollout, Score
from rsi.search.task_sampler import TaskSampler

MIN_FAILURES_READ = 3


class FailureSampler[S: Hashable]:
    def __init__(self, sampler: TaskSampler, batch_size: int, max_read_fraction: float) -> None:
        """The proposer reads `batch_size` failures at a time, and `max_read_fraction` of the failing tasks in all."""
        self._sampler, self._batch_size, self._max_read_fraction = sampler, batch_size, max_read_fraction
        self._failures: dict[str, Rollout[S]] = {}  # proposal tasks that the last incumbent to run them failed
        self._read_counts: Counter[str] = Counter()

    def record_result(self, rollout: Rollout[S], score: Score | None) -> None:
        """Record an incumbent's result on a proposal task."""
        if score is None or score.success:
            self._failures.pop(rollout.task, None)
        else:
            self._failures[rollout.task] = rollout

    def sample_failures(self) -> list[Rollout[S]]:
        """Return unread failures with the lowest screening priority, then those that were read least often."""
        read = sorted((task for task in self._failures if task in self._read_counts), key=self._read_counts.__getitem__)
        remaining_count = max(math.ceil(self._max_read_fraction * len(self._failures)), MIN_FAILURES_READ) - len(read)
        unread = (task for task in self._failures if task not in self._read_counts)
        new = sorted(unread, key=self._sampler.get_priority)[:remaining_count] if remaining_count > 0 else []
        return [self._failures[task] for task in (new + read)[: self._batch_size]]

    def mark_read(self, failures: Sequence[Rollout[S]]) -> None:
        """Count `failures` as shown to the proposer and remove their tasks from the task sampler."""
        for failure in failures:
            self._read_counts[failure.task] += 1
            self._sampler.remove_task(failure.task)
