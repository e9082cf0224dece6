"""Estimates a search's cost, duration and statistical power before anything is spent."""

import math
import os
from contextlib import closing
from typing import Any

from data_splits.manifest import SplitManifest
from rsi.agents.protocol import Agent
from rsi.core.errors import InputError
from rsi.core.frozen_model import FrozenModel
from rsi.models.prices import require_prices
from rsi.models.token_allowance import OUTPUT_WEIGHT
from rsi.records.run_directory import generate_run_dir
from rsi.runs.agent_factory import create_agent
from rsi.runs.agent_settings import BUILTIN_AGENT
from rsi.runs.pilot import RolloutCost, load_measured_cost, run_pilot
from rsi.runs.power_check import find_min_failure_count, find_size_problem
from rsi.runs.progress import Watcher
from rsi.runs.resume import load_run_metadata
from rsi.runs.run_inputs import RunInputs, open_sandbox_for_source, read_inputs
from rsi.runs.settings import Settings
from rsi.runs.split_assignment import SplitAssigner
from rsi.runs.task_index_cache import load_cached_task_index
from rsi.sandbox.factory import open_sandbox
from rsi.search.rollout_estimates import count_first_challengers, estimate_expected_rollouts, estimate_minimum_rollouts
from rsi.search.settings import BASELINE_TASKS, DEFAULT_CHALLENGER_COUNT
from rsi.search.statistics import detectable_gain, power, tasks_needed

CAP_MARGIN = 1.25  # of the cap that is offered, over the expected cost
# An estimate for one edit: the traces that the proposer reads, and an answer with its reasoning.
PROPOSAL_INPUT_TOKENS, PROPOSAL_OUTPUT_TOKENS = 40_000, 5_000
# Estimates for one rollout, until a pilot replaces them.
OUTPUT_SHARE = 0.75  # of its weighted tokens
LIVE_SECONDS = 300.0
SIMULATED_TOKENS = 30_000
SANDBOX_SECONDS = 0.8


class Plan(FrozenModel):
    agent: str = BUILTIN_AGENT
    model: str
    proposer_model: str
    simulated: bool
    objective: str
    method: str
    splits: dict[str, int]
    challengers: int
    rollouts: int
    rollout: RolloutCost
    proposal_usd: float  # an estimate for one edit
    usd: float  # expected
    minimum_usd: float  # for one challenger and the gate
    cap: float | None  # budget.usd, or the one that a paid run offers
    seconds: float
    detectable_gain: float | None  # the true gain that the gate releases four times in five
    gain: float
    power: float  # at that gain
    tasks_needed: int | None  # to release that gain four times in five
    baseline_tasks: int  # proposal tasks on which the initial strategy is measured first; 0 for a free search
    min_failure_count: int | None  # on those tasks, below which the search stops; None if it does not stop there
    refusal: str | None  # why a search with this plan would be refused
    notes: tuple[str, ...]


def plan_search(settings: Settings, watcher: Watcher | None = None, *, agent: Agent[Any] | None = None) -> Plan:
    """Return the plan. Spends nothing, unless `plan.pilot` requests rollouts on proposal tasks."""
    settings, watcher = settings.replace_agent(agent), watcher or Watcher()
    if not load_run_metadata(settings.run_dir):
        create_agent(settings).check_terms(settings.terms)
    if settings.plan.pilot:
        sandbox = open_sandbox_for_source(settings.sandbox, settings.tasks.source, settings.model.kind)
    else:
        sandbox = open_sandbox(settings.sandbox, trusted=True)  # nothing runs but the mining of built-in tasks
    with closing(sandbox):
        inputs = (read_inputs if settings.plan.pilot else load_cached_task_index)(settings, sandbox, watcher)
        manifest = SplitAssigner(settings, inputs, settings.run_dir or generate_run_dir(settings.name)).preview_split()
        if settings.plan.pilot:
            if problem := find_size_problem(settings, len(manifest.validation)):
                raise InputError(problem)
            run_pilot(settings, inputs, manifest, sandbox, watcher)
        return make_plan(settings, inputs, manifest)


def make_plan(settings: Settings, inputs: RunInputs, manifest: SplitManifest) -> Plan:
    cost = get_rollout_cost(settings, inputs)
    prices = require_prices(settings.proposer_model, "proposer")
    proposal_usd = (PROPOSAL_INPUT_TOKENS * prices.input + PROPOSAL_OUTPUT_TOKENS * prices.output) / 1e6
    sizes = len(manifest.development), len(manifest.validation)
    baseline_tasks = min(BASELINE_TASKS, len(manifest.proposal)) if settings.is_paid else 0

    def estimate_usd(challengers: int) -> float:
        rollouts = estimate_expected_rollouts(settings.search, *sizes, challengers, baseline_tasks)
        return rollouts * cost.usd + challengers * proposal_usd

    cap = settings.budget.usd or (settings.plan.offer if settings.is_paid else None)
    challengers = settings.search.challengers or (10_000 if cap and estimate_usd(1) else DEFAULT_CHALLENGER_COUNT)
    while cap and challengers > 1 and estimate_usd(challengers) > cap:
        challengers -= 1
    rollouts = estimate_expected_rollouts(settings.search, *sizes, challengers, baseline_tasks)
    minimum = estimate_minimum_rollouts(settings.search, *sizes, baseline_tasks) * cost.usd
    minimum += count_first_challengers(settings.search) * proposal_usd
    refusal = None
    if not load_run_metadata(settings.run_dir):  # for a run that has begun, measured costs and failures decide
        refusal = find_size_problem(settings, len(manifest.validation)) or _find_budget_problem(cap, minimum, cost)
    if not cap and settings.is_paid and not refusal:
        # With no set number of challengers the search uses what it is given, so a margin would only be spent.
        cap = math.ceil(max(minimum, estimate_usd(challengers) * (CAP_MARGIN if settings.search.challengers else 1)))
    alpha, gain = settings.gate.alpha, settings.plan.gain
    min_failure_count = None
    if settings.is_paid and not settings.plan.allow_low_power and not refusal:
        min_failure_count = find_min_failure_count(baseline_tasks, len(manifest.validation), alpha)
    return Plan(
        agent=settings.agent.name,
        model=settings.model.name,
        proposer_model=settings.proposer_model.name,
        simulated=create_agent(settings).is_simulated,
        objective=inputs.objective,
        method=settings.search.method,
        splits=manifest.sizes,
        challengers=challengers,
        rollouts=rollouts,
        rollout=cost,
        proposal_usd=proposal_usd,
        usd=min(estimate_usd(challengers), max(cap or math.inf, minimum)),
        minimum_usd=minimum,
        cap=cap,
        seconds=rollouts * cost.seconds / settings.executor.parallel,
        detectable_gain=detectable_gain(len(manifest.validation), alpha),
        gain=gain,
        power=power(len(manifest.validation), gain, alpha),
        tasks_needed=tasks_needed(gain, alpha),
        baseline_tasks=baseline_tasks,
        min_failure_count=min_failure_count,
        refusal=refusal,
        notes=(*inputs.notes, *manifest.notes),
    )


def _find_budget_problem(cap: float | None, minimum_usd: float, rollout: RolloutCost) -> str | None:
    if cap is None or cap >= minimum_usd:
        return None
    return (
        f"budget.usd={cap:g} cannot pay for one challenger and the gate: the minimum is "
        f"${math.ceil(minimum_usd)}, at ${rollout.usd:.2f} a rollout (a {rollout.basis}). Raise it, lower "
        "splits.validation or terms.pairs, choose a cheaper model, or measure the cost by adding plan.pilot=5 to "
        "`rsi plan`"
    )


def get_rollout_cost(settings: Settings, inputs: RunInputs) -> RolloutCost:
    return load_measured_cost(settings, inputs) or _estimate_rollout_cost(settings)


def _estimate_rollout_cost(settings: Settings) -> RolloutCost:
    prices = require_prices(settings.model)
    tokens, seconds = create_agent(settings).estimate_tokens(settings.terms), LIVE_SECONDS
    if settings.model.kind != "live":
        parallel = settings.executor.parallel
        tokens, seconds = min(tokens, SIMULATED_TOKENS), SANDBOX_SECONDS * max(1, parallel / (os.cpu_count() or 1))
    weighted_price = (1 - OUTPUT_SHARE) * prices.input + OUTPUT_SHARE * prices.output / OUTPUT_WEIGHT
    return RolloutCost(usd=tokens * weighted_price / 1e6, seconds=seconds, basis="guess")
