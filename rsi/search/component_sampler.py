"""Selects the component to edit next."""

import random
from collections import Counter
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

ORDERED_EDIT_COUNT = 8  # the first edits follow the proposer's order
MAX_STUDY_TRIALS = 60  # old results mislead as gains are exhausted, and each trial slows Optuna


class ComponentSampler:
    """Takes half of its choices from Optuna, by gain per cost, and the rest at random, weighted by list order.

    Optuna alone would try every component before repeating any, which a search of 20 edits cannot afford.
    """

    def __init__(self, rng: random.Random, in_turn: bool = False) -> None:
        """With `in_turn`, select the components round-robin."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._rng, self._in_turn = rng, in_turn
        self._sample_count = 0
        self._selection_counts: Counter[str] = Counter()
        self._create_study(())

    def sample_component(self, components: Sequence[str], active: Sequence[str] = ()) -> str:
        """Return a component that is not in `active`, if possible: two edits of one component could conflict."""
        if not set(components) <= set(self._choices) or self._trial_count >= MAX_STUDY_TRIALS:
            self._create_study(components)
        self._sample_count += 1
        available = [component for component in components if component not in active] or list(components)
        if self._in_turn or self._sample_count <= min(ORDERED_EDIT_COUNT, len(components)):
            choice = min(
                components, key=self._selection_counts.__getitem__
            )  # the list may change from one edit to the next
            self._selection_counts[choice] += 1
        else:
            choice = self._suggest_component() if self._has_gain and self._rng.random() < 0.5 else ""
        if choice in available:
            return choice
        return self._rng.choices(available, [(1 + components.index(component)) ** -1.5 for component in available])[0]

    def record_gain(self, component: str, gain_per_cost: float) -> None:
        if component in self._choices:
            params = {"component": component}
            self._study.add_trial(optuna.create_trial(params=params, distributions=self._space, value=gain_per_cost))
            self._trial_count += 1
            self._has_gain |= gain_per_cost > 0

    def _create_study(self, components: Sequence[str]) -> None:
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, n_ei_candidates=3, seed=self._rng.getrandbits(32))
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._choices, self._trial_count, self._has_gain = tuple(components), 0, False

    @property
    def _space(self) -> dict[str, BaseDistribution]:
        return {"component": CategoricalDistribution(self._choices)}

    def _suggest_component(self) -> str:
        # Close the trial, since the suggestion may be ignored; `record_gain` adds the component that was used.
        trial = self._study.ask(self._space)
        self._study.tell(trial, state=TrialState.FAIL)
        return str(trial.params["component"])
