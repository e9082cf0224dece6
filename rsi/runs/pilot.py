"""Runs a few paid rollouts, whose measured cost replaces the plan's estimate."""

import shutil
from pathlib import Path
from statistics import fmean
from typing import Literal

from data_splits.manifest import SplitManifest
from rsi.core import paths
from rsi.core.errors import InputError
from rsi.core.files import load_versioned_json, write_text_atomically
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.models.preflight import check_model
from rsi.models.prices import is_paid
from rsi.records.caches import create_ledger_budget
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import RolloutRow
from rsi.runs.agent_factory import check_agent_startup, list_agent_key_parts
from rsi.runs.evaluator import LedgerEvaluator
from rsi.runs.event_recorder import EventRecorder
from rsi.runs.executor import LocalExecutor
from rsi.runs.model_factory import open_model
from rsi.runs.progress import Watcher
from rsi.runs.run_inputs import RunInputs
from rsi.runs.settings import Settings
from rsi.sandbox.protocol import Sandbox
from rsi.search.protocols import Rollout


class RolloutCost(FrozenModel):
    format_version: int = 1
    usd: float
    seconds: float
    basis: Literal["guess", "pilot"] = "pilot"


def run_pilot(
    settings: Settings, inputs: RunInputs, manifest: SplitManifest, sandbox: Sandbox, watcher: Watcher
) -> None:
    """Measure and save the cost of a rollout. The ledger remains until then, so a resumed pilot never pays twice."""
    check_model(settings.model)
    settings.require_budget()
    watcher.phase("Pilot")
    path, tasks, parallel = _get_cost_path(settings, inputs), inputs.tasks, settings.executor.parallel
    with LedgerWriter(path.with_suffix("")) as ledger:
        budget = create_ledger_budget(ledger, settings.budget.usd)
        check_agent_startup(settings, inputs.initial.strategy, inputs.list_startup_views(manifest), budget, sandbox)
        model = open_model(settings.model, budget, tasks=list(tasks.values()), sandbox=sandbox, seed=settings.seed)
        executor, recorder = LocalExecutor(settings, model, sandbox), EventRecorder(ledger, budget, watcher)
        evaluator = LedgerEvaluator(tasks, inputs.objective, executor, ledger, recorder, parallel)
        members = manifest.proposal[: settings.plan.pilot]
        evaluator.evaluate([Rollout(inputs.initial.strategy, member.task, 0, "explore") for member in members])
        watcher.note(f"The pilot's {len(members)} rollouts cost ${budget.spent:.2f}.")
        scored_rows = [row for row in ledger.scan(RolloutRow) if row.success is not None]
    shutil.rmtree(ledger.run_dir)
    if not scored_rows:
        raise InputError("none of the pilot's tasks could be run; `rsi check` says why")
    cost = RolloutCost(usd=fmean(row.usd for row in scored_rows), seconds=fmean(row.seconds for row in scored_rows))
    if is_paid(settings.model) and not cost.usd:
        raise InputError("the model refused every call of the pilot, or had no room for it, so no cost was measured")
    write_text_atomically(path, cost.model_dump_json())


def load_measured_cost(settings: Settings, inputs: RunInputs) -> RolloutCost | None:
    """Return the cost from the last pilot with the same agent, model, terms, tasks and strategy."""
    path = _get_cost_path(settings, inputs)
    return load_versioned_json(path, RolloutCost, 1) if path.exists() else None


def _get_cost_path(settings: Settings, inputs: RunInputs) -> Path:
    task_digests = sorted({item.digest for item in inputs.items})
    name = compute_digest(
        settings.model, settings.terms, inputs.initial.strategy, task_digests, *list_agent_key_parts(settings)
    )
    return paths.get_data_directory() / "pilots" / f"{name[:20]}.json"
