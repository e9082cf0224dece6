"""Runs rollouts, holds the incumbent's results and compares challengers with them task by task."""

import random
from collections.abc import Hashable, Sequence

from rsi.core.errors import InfrastructureError
from rsi.search.challenger import MIN_REUSED_FRACTION, Challenger, Results
from rsi.search.cost_tracker import CostTracker
from rsi.search.effect_model import TaskEaseModel, update_posterior
from rsi.search.failure_sampler import MIN_FAILURES_READ, FailureSampler
from rsi.search.protocols import Evaluator, Rollout, RolloutPurpose, Score, TrackingEvent
from rsi.search.settings import SearchSettings
from rsi.search.task_sampler import TaskSampler

DRAW = 0  # constant, so that a challenger reuses the result of every stage that it did not edit
# The share of failing tasks that a proposer may read. The paper's screen counts wins and losses without weighing
# the tasks, so it needs most failures left in.
MAX_READ_FRACTIONS = {"ours": 0.75, "paper": 0.45}


class PairedEvaluator[S: Hashable]:
    def __init__(
        self,
        initial: S,
        tasks: tuple[Sequence[str], Sequence[str]],
        evaluator: Evaluator[S],
        cost_tracker: CostTracker,
        settings: SearchSettings,
        rng: random.Random,
    ) -> None:
        """`tasks` holds the proposal tasks, then the development tasks."""
        self.incumbent, self.accepted_edit_count = initial, 0
        self._evaluator, self._cost_tracker, self._settings = evaluator, cost_tracker, settings
        self._ease = TaskEaseModel()
        self.proposal, self.development = (TaskSampler(role, self._ease, cost_tracker, rng) for role in tasks)
        self._failure_sampler = FailureSampler[S](self.proposal, settings.failures, MAX_READ_FRACTIONS[settings.method])
        self._results: Results[S] = {}
        self._broken_tasks: set[str] = set()

    def collect_failures(self) -> list[Rollout[S]]:
        """Return failed rollouts for the proposer, the incumbent's first. Empty if it fails no proposal task.

        Some may be from an earlier incumbent, but never all: an accepted edit may have fixed their cause.
        """
        min_count = min(MIN_FAILURES_READ, self._settings.failures)
        while True:
            failures = sorted(
                self._failure_sampler.sample_failures(), key=lambda failure: failure.task not in self._results
            )
            stale = [failure.task for failure in failures[:min_count] if failure.task not in self._results]
            if len(failures) >= min_count and not stale:
                break
            if not (tasks := stale or self._take_unexplored_tasks()):
                break
            self._run_incumbent([(task, "explore") for task in tasks])
        if self._broken_tasks and not self._results:
            raise InfrastructureError(f"none of the {len(self._broken_tasks)} proposal tasks could be run")
        return failures

    def measure_incumbent(self, task_count: int) -> list[bool]:
        """Run the incumbent until it has `task_count` results on proposal tasks, or all. Return each one's success."""
        while tasks := self.proposal.take_unused_tasks(task_count - len(self._results)):
            self._run_incumbent([(task, "explore") for task in tasks])
        return [score.success for _, score in self._results.values()]

    def mark_read(self, failures: Sequence[Rollout[S]]) -> None:
        self._failure_sampler.mark_read(failures)

    def compare_challengers(self, batches: dict[Challenger[S], list[str]]) -> None:
        """Run each challenger on its tasks, after the incumbent, whose stages it reuses."""
        pairs = [(challenger, task) for challenger, tasks in batches.items() for task in tasks]
        self._run_incumbent([(task, _get_purpose(challenger)) for challenger, task in pairs])
        pairs = [(challenger, task) for challenger, task in pairs if task not in self._broken_tasks]
        rollouts = [Rollout(owner.strategy, task, DRAW, _get_purpose(owner), owner.number) for owner, task in pairs]
        for (challenger, task), rollout, score in zip(pairs, rollouts, self._run_rollouts(rollouts), strict=True):
            if score is None:
                continue
            incumbent = self._results[task][1]
            # A tie on reused stages repeats the incumbent's result, so it carries no information.
            if score.success != incumbent.success or score.reused < MIN_REUSED_FRACTION:
                update_posterior(score.success, self._ease.get_estimate(task), challenger.effect)
                self._get_sampler(rollout).update_priority(task)
            challenger.record_result(rollout, score, incumbent)

    def promote_challenger(self, challenger: Challenger[S]) -> None:
        """Make `challenger` the incumbent, and update the task priorities and failures from its results."""
        self.incumbent, self._results = challenger.strategy, challenger.results
        self.accepted_edit_count += 1
        self._ease.add_effect(challenger.effect)
        for sampler in (self.proposal, self.development):
            for task in sampler.used_tasks:
                sampler.update_priority(task)
        for rollout, score in self._results.values():
            if rollout.purpose == "screen" and rollout.task not in self._broken_tasks:
                self._failure_sampler.record_result(rollout, score)

    def get_incumbent_score(self) -> TrackingEvent[S]:
        scores = [score.success for rollout, score in self._results.values() if rollout.purpose == "track"]
        return TrackingEvent(self.incumbent, sum(scores), len(scores), self._cost_tracker.total)

    def _get_sampler(self, rollout: Rollout[S]) -> TaskSampler:
        return self.development if rollout.purpose == "track" else self.proposal

    def _take_unexplored_tasks(self) -> list[str]:
        """Take unused proposal tasks or, if none remain, used ones that have no result for the incumbent."""
        count = self._settings.screen_size * self._settings.max_active_challengers
        unused = self.proposal.take_unused_tasks(count)
        return unused or [task for task in self.proposal.used_tasks if task not in self._results][:count]

    def _run_incumbent(self, requests: list[tuple[str, RolloutPurpose]]) -> None:
        """Run the incumbent on those of `requests`, each a task and a purpose, for which it has no result."""
        missing = {task: purpose for task, purpose in requests if task not in self._results}
        rollouts = [Rollout(self.incumbent, task, DRAW, purpose) for task, purpose in missing.items()]
        for rollout, score in zip(rollouts, self._run_rollouts(rollouts), strict=True):
            if score is None:
                continue
            self._results[rollout.task] = rollout, score
            update_posterior(score.success, self._ease.get_estimate(rollout.task))
            self._get_sampler(rollout).update_priority(rollout.task)
            if rollout.purpose != "track":
                self._failure_sampler.record_result(rollout, score)

    def _run_rollouts(self, rollouts: list[Rollout[S]]) -> list[Score | None]:
        """Evaluate `rollouts` within the budget and record their costs; a None score excludes its task as broken."""
        if not rollouts:
            return []
        self._cost_tracker.check_rollouts([rollout.task for rollout in rollouts])
        scores = self._evaluator.evaluate(rollouts)
        for rollout, score in zip(rollouts, scores, strict=True):
            if score is None:
                self._broken_tasks.add(rollout.task)
                self._failure_sampler.record_result(rollout, None)
                self._get_sampler(rollout).remove_task(rollout.task)
            else:
                self._cost_tracker.record_rollout_cost(rollout.task, score.cost)
        return scores


def _get_purpose[S: Hashable](challenger: Challenger[S]) -> RolloutPurpose:
    return "track" if challenger.development else "screen"
