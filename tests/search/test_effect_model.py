import random
from collections import Counter

import numpy as np
import pytest
from scipy.special import ndtr

from rsi.search.component_sampler import ComponentSampler
from rsi.search.cost_tracker import CostTracker
from rsi.search.effect_model import GaussianEstimate, TaskEaseModel, update_posterior
from rsi.search.task_sampler import TaskSampler


@pytest.mark.parametrize("success", [True, False])
def test_update_posterior_matches_the_exact_moments(success):
    grid = np.linspace(-12, 12, 4001)
    chance = ndtr((grid + 0.3) / np.sqrt(1 + 0.5))
    weights = np.exp(-((grid - 1) ** 2) / (2 * 2.0)) * (chance if success else 1 - chance)
    mean = np.average(grid, weights=weights)
    ease = GaussianEstimate(1, 2.0)
    update_posterior(success, ease, GaussianEstimate(0.3, 0.5))
    assert (ease.mean, ease.variance) == pytest.approx((mean, np.average((grid - mean) ** 2, weights=weights)))


def test_update_posterior_stays_valid_after_an_improbable_result():
    ease = GaussianEstimate(90, 0.01)
    update_posterior(False, ease)
    assert ease.mean < 90 and 0 < ease.variance < 0.01


def test_take_best_tasks_prefers_cheap_uncertain_tasks_then_unused_ones():
    histories = {"easy": ([1] * 8, 1), "hard": ([0] * 8, 1), "dear": ([0, 1] * 4, 1.5), "cheap": ([0, 1] * 4, 0.5)}
    ease, cost_tracker = TaskEaseModel(), CostTracker(None, 0)
    sampler = TaskSampler(["new"], ease, cost_tracker, random.Random(0))
    for task, (results, cost) in histories.items():
        cost_tracker.record_rollout_cost(task, cost)
        for result in results:
            update_posterior(bool(result), ease.get_estimate(task))
        sampler.update_priority(task)
    assert sampler.take_best_tasks(3, skip=()) == ["cheap", "dear", "new"]


def test_sample_component_follows_the_list_then_favours_past_gains():
    components = [f"c{number}" for number in range(8)]
    sampler, choices = ComponentSampler(random.Random(0)), []
    for _ in range(55):
        choices.append(sampler.sample_component(components))
        sampler.record_gain(choices[-1], 1.0 if choices[-1] == "c4" else 0.0)
    assert choices[:6] == components[:6]
    assert "c4" in dict(Counter(choices).most_common(2))


def test_sample_component_skips_active_components_as_the_list_changes():
    rng, sampler = random.Random(0), ComponentSampler(random.Random(1))
    for _ in range(40):
        components = rng.sample("abcdef", 5)
        choice = sampler.sample_component(components, active=components[:2])
        assert choice in components[2:]
        sampler.record_gain(choice, rng.random())
