"""Samples numeric and categorical components with Optuna, from the gains of earlier attempts and with no model call."""

from collections.abc import Container, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from rsi.core.frozen_model import compute_digest
from rsi.proposer import search_space
from rsi.proposer.protocol import History
from rsi.proposer.search_space import Schema, apply_change, iterate_neighbours
from strategy_schema.edit import SetValue
from strategy_schema.strategy import Strategy

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

MAX_SUGGESTIONS = 10  # before a neighbouring value is taken instead
STARTUP_TRIAL_COUNT = 3


def sample_parameter_value(
    parent: Strategy, component: str, history: History[Strategy], seed: int, known: Container[Strategy | None]
) -> SetValue | None:
    """Return a valid change whose result is not in `known`, or None. The result depends only on the arguments."""
    changes = chain(_suggest_changes(parent, component, history, seed), iterate_neighbours(parent, component))
    return next((change for change in changes if (child := apply_change(parent, change)) and child not in known), None)


def _suggest_changes(parent: Strategy, component: str, history: History[Strategy], seed: int) -> Iterator[SetValue]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    schemas = search_space.get_parameter_schemas(component)
    space = {name: _create_distribution(schema) for name, schema in schemas.items()}
    sampler_seed = int(compute_digest(seed, component, len(history))[:8], 16)
    sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIAL_COUNT, seed=sampler_seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    gains = [(parent, 0)] + [
        (attempt.proposal.strategy, attempt.wins - attempt.losses + (attempt.development or 0))
        for attempt in history
        if attempt.proposal.component == component and attempt.proposal.strategy
    ]
    for strategy, gain in gains:
        params = search_space.get_parameter_values(strategy, component)
        study.add_trial(optuna.create_trial(params=params, distributions=space, value=gain))
    for _ in range(MAX_SUGGESTIONS):
        yield search_space.create_set_value(component, study.ask(space).params)


def _create_distribution(schema: Schema) -> BaseDistribution:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if choices := search_space.get_choices(schema):
        return CategoricalDistribution(choices)
    return (IntDistribution if schema["type"] == "integer" else FloatDistribution)(schema["minimum"], schema["maximum"])
