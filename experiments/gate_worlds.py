"""Variants of the simulated world in which the true gain of a winner is fixed in advance."""

import math
import random
from collections import Counter
from dataclasses import replace
from functools import cache

from scipy.optimize import brentq

from data_splits.split import SplitSettings, split_tasks
from data_splits.split_item import SplitItem
from experiments.world import NORMAL, Settings, Strategy, World, _Edit

MODULES = 40
MODULE_EFFECT = 0.2  # standard deviation of one edit's effect on one module: about 8 points
TASK_SETS = 10  # seeds take turns among this many mined sets, because splitting one takes longer than a search


def create_no_effect_world(seed: int, settings: Settings) -> World:
    """Edits still move single tasks up and down, and still memorise what their proposer read."""
    return World(seed, replace(settings, helpful=0, harmful=0))


class ModuleWorld(World):
    """Mined-like tasks: each edit helps some modules and harms others, and the mean over all tasks stays the same."""

    def __init__(self, seed: int, settings: Settings) -> None:
        self._module, self._weights, sizes = _create_module_tasks(seed % TASK_SETS, settings.sizes)
        # Each task is a kind of its own, so that `_skill` is told the task.
        super().__init__(seed, replace(settings, helpful=0, harmful=0, interaction=0, sizes=sizes, kinds=sum(sizes)))
        self._skills: dict[tuple[_Edit, ...], list[float]] = {}

    def true_rate(self, strategy: Strategy) -> float:
        return self._compute_rate(self._compute_module_effects(self._edits[strategy]), 0.0)

    def _skill(self, edits: tuple[_Edit, ...], kind: int) -> float:
        return self._compute_module_effects(edits)[self._module[kind]]

    def _compute_module_effects(self, edits: tuple[_Edit, ...]) -> list[float]:
        if edits not in self._skills:
            skills = [0.0] * MODULES
            if edits:
                before = self._compute_module_effects(edits[:-1])
                skills = [
                    skill + MODULE_EFFECT * self._gauss((edits[-1].id, "on", m)) for m, skill in enumerate(before)
                ]
            offset = brentq(lambda offset: self._compute_rate(skills, offset) - 0.5, -5, 5)
            self._skills[edits] = [skill + offset for skill in skills]
        return self._skills[edits]

    def _compute_rate(self, skills: list[float], offset: float) -> float:
        return sum(weight * NORMAL.cdf(skill + offset) for weight, skill in zip(self._weights, skills, strict=True))


class GainWorld(World):
    """`winner` has one edit that every stage reads, with this true gain."""

    def __init__(self, seed: int, settings: Settings, gain: float) -> None:
        super().__init__(seed, settings)
        self._base = super()._skill((), 0)

        def compute_excess_gain(effect: float) -> float:
            rate = NORMAL.cdf((self._base + effect) / math.hypot(1, settings.interaction * effect))
            return rate - NORMAL.cdf(self._base) - gain

        effect = brentq(compute_excess_gain, 0, 10)
        self.winner = self._name((_Edit(0, "shared", effect, settings.interaction * effect, None, frozenset()),))

    def _skill(self, edits: tuple[_Edit, ...], kind: int) -> float:
        return self._base + sum(edit.effect for edit in edits)


@cache
def _create_module_tasks(seed: int, sizes: tuple[int, int, int]) -> tuple[list[int], list[float], tuple[int, int, int]]:
    """The module of each task as the product splits them, each module's share of all tasks, and the split's sizes.

    Modules differ widely in size, and a function gives one to three tasks.
    """
    rng = random.Random(seed)
    weights = [rng.lognormvariate(0, 1) for _ in range(MODULES)]
    items: list[SplitItem] = []
    while len(items) < 1.2 * sum(sizes):
        module, function = str(rng.choices(range(MODULES), weights)[0]), f"f{len(items)}"
        for name in (f"{function}t{number}" for number in range(rng.randint(1, 3))):
            items.append(SplitItem(name, name, "mined", name, name, group=function, module=module))
    manifest = split_tasks(items, SplitSettings(proposal=sizes[0], development=sizes[1], validation=sizes[2]), seed)
    modules = {item.digest: int(item.module or 0) for item in items}
    counts, roles = Counter(modules.values()), (manifest.proposal, manifest.development, manifest.validation)
    shares = [counts[module] / len(items) for module in range(MODULES)]
    in_order = [modules[member.task] for role in roles for member in role]
    return in_order, shares, (len(roles[0]), len(roles[1]), len(roles[2]))
