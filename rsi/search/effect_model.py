"""A probit model of each task's ease and each edit's effect.

A rollout succeeds if ease + effect + noise > 0, in units of the noise's standard deviation. A task's first results
mostly determine its ease, and later ones the edit's effect. Each result is weighed against the prediction for its
task, so selecting tasks by past results does not bias a challenger's estimate. The gate does not use this model.
"""

import math
from dataclasses import dataclass

EASE_STDDEV = 2.3  # between tasks, of which most always pass or always fail
EFFECT_MEAN, EFFECT_STDDEV = -0.02, 0.37  # of an untried edit; 0.1 is about 1.5 points of success
EDIT_VARIANCE = 0.1  # the variance that a kept edit adds to each ease, since its effect varies by task


@dataclass(slots=True)
class GaussianEstimate:
    mean: float = EFFECT_MEAN
    variance: float = EFFECT_STDDEV**2

    def get_bound(self, deviations: float) -> float:
        """Return the mean plus `deviations` standard deviations."""
        return self.mean + deviations * math.sqrt(self.variance)


def update_posterior(success: bool, *terms: GaussianEstimate) -> None:
    """Update the `terms` of one rollout's sum with its result, by matching the posterior's mean and variance."""
    variance = 1 + sum(term.variance for term in terms)
    scale = (1 if success else -1) / math.sqrt(variance)
    z_score = max(scale * sum(term.mean for term in terms), -30)  # beyond that, the tail below underflows
    mills_ratio = math.sqrt(2 / math.pi) * math.exp(-(z_score**2) / 2) / math.erfc(-z_score / math.sqrt(2))
    for term in terms:
        term.mean += term.variance * scale * mills_ratio
        term.variance *= 1 - term.variance / variance * mills_ratio * (mills_ratio + z_score)


class TaskEaseModel:
    """Estimates how easy each task is for the incumbent."""

    def __init__(self) -> None:
        self._estimates: dict[str, GaussianEstimate] = {}
        self._accepted_effect = 0.0  # also applies to tasks that have not run

    def get_estimate(self, task: str) -> GaussianEstimate:
        if task not in self._estimates:
            self._estimates[task] = GaussianEstimate(self._accepted_effect, EASE_STDDEV**2)
        return self._estimates[task]

    def get_expected_information(self, task: str) -> float:
        """Return how informative another result on `task` is; highest if success and failure are equally likely."""
        ease = self._estimates[task]
        variance = 1 + ease.variance
        return math.exp(-ease.mean * ease.mean / variance) / variance

    def add_effect(self, effect: GaussianEstimate) -> None:
        """Shift every estimate by the `effect` of an accepted edit."""
        self._accepted_effect += effect.mean
        for ease in self._estimates.values():
            ease.mean += effect.mean
            ease.variance += EDIT_VARIANCE
