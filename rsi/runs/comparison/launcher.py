"""Starts or resumes a comparison. Invalid input is refused before anything is spent or written."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import override

from data_splits.manifest import SplitManifest
from rsi.core.errors import InputError
from rsi.models.protocol import Model
from rsi.records.ledger import LedgerWriter
from rsi.records.run_directory import generate_run_dir
from rsi.records.schema import Comparison, LedgerRow, RunMetadata
from rsi.records.summary import RunSummary
from rsi.runs.comparison.phases import ComparisonRun, is_regression
from rsi.runs.comparison.stored_baseline import read_stored_baseline
from rsi.runs.comparison.task_assignment import ComparisonAssigner
from rsi.runs.fingerprint import record_new_run
from rsi.runs.plan import get_rollout_cost
from rsi.runs.progress import Watcher
from rsi.runs.resume import load_run_metadata, refuse_changes
from rsi.runs.run_inputs import NAMED_STRATEGIES, RunInputs, read_agent_strategy, read_strategy
from rsi.runs.runner import Launcher
from rsi.runs.search_run import GatedRun
from rsi.runs.settings import Settings
from rsi.search.cost_tracker import GATE_MARGIN
from rsi.search.decision import Decision
from strategy_schema.load import StrategyLineage


@dataclass(frozen=True)
class ComparisonRequest:
    challenger: str | None  # a preset's name or a file; None resumes with the stored one
    is_regression_check: bool = False
    reuse_directory: Path | None = None  # of an earlier regression check


@dataclass(frozen=True)
class ComparisonResult:
    comparison: Comparison
    summary: RunSummary
    decision: Decision

    @property
    def is_worse(self) -> bool:
        """False for a strategy against itself, where a significant difference is chance."""
        return self.summary.initial != self.summary.winner and is_regression(self.decision)

    @property
    def has_failed_regression_check(self) -> bool:
        """A check without a verdict also fails, so that broken environments cannot hide a regression."""
        return self.comparison.mode == "regression" and (self.is_worse or self.decision.p_value is None)


def run_comparison(
    settings: Settings, request: ComparisonRequest, watcher: Watcher, started: Callable[[float | None], None]
) -> ComparisonResult:
    """Compare `request.challenger` with `settings.initial`, or resume the comparison in `settings.run_dir`."""
    run_dir = settings.run_dir or generate_run_dir(settings.name)
    metadata = load_run_metadata(run_dir)
    if metadata:
        comparison, challenger = _restore_comparison(metadata, settings, request, run_dir)
    else:
        comparison, challenger = _create_comparison(settings, request)
    with ExitStack() as stack:
        launcher = _ComparisonLauncher(
            run_dir=run_dir,
            watcher=watcher,
            approve=lambda plan: False,
            started=started,
            stack=stack,
            comparison=comparison,
            challenger=challenger,
            reuse_directory=request.reuse_directory,
        )
        summary = launcher.resume_run(settings, metadata) if metadata else launcher.start_run(settings)
    assert summary.gate, "a finished comparison has a decision"
    return ComparisonResult(comparison, summary, summary.gate)


def _create_comparison(settings: Settings, request: ComparisonRequest) -> tuple[Comparison, StrategyLineage]:
    if not (source := request.challenger):
        raise InputError("pass BASELINE and CHALLENGER, or the run_dir= of a comparison that has begun")
    baseline, challenger = (read_agent_strategy(name, settings.agent) for name in (settings.initial, source))
    is_same = baseline.strategy.digest == challenger.strategy.digest
    comparison = Comparison(
        mode="regression" if request.is_regression_check else "noise" if is_same else "gate",
        challenger=challenger.strategy.digest,
        challenger_source=source if source in NAMED_STRATEGIES else str(Path(source).resolve()),
    )
    return comparison, challenger


def _restore_comparison(
    metadata: RunMetadata, settings: Settings, request: ComparisonRequest, run_dir: Path
) -> tuple[Comparison, StrategyLineage]:
    """Check the strategies' content even for a finished run, whose result must not be reported for edited files."""
    if not (comparison := metadata.comparison):
        raise InputError(f"{run_dir}: holds a search, not a comparison; choose another run_dir")
    challenger = read_strategy(request.challenger or comparison.challenger_source)
    changes = {
        "the baseline": read_strategy(settings.initial).strategy.digest != metadata.initial,
        "the challenger": challenger.strategy.digest != comparison.challenger,
        "--fail-if-worse": request.is_regression_check and comparison.mode != "regression",
    }
    refuse_changes([name for name, has_changed in changes.items() if has_changed], run_dir)
    return comparison, challenger


@dataclass(frozen=True, kw_only=True)
class _ComparisonLauncher(Launcher):
    comparison: Comparison
    challenger: StrategyLineage
    reuse_directory: Path | None

    @override
    def _create_assigner(self, settings: Settings, inputs: RunInputs) -> ComparisonAssigner:
        return ComparisonAssigner(settings, inputs, self.run_dir, self.comparison, self.challenger)

    @override
    def _approve_run(self, settings: Settings, inputs: RunInputs, manifest: SplitManifest) -> Settings:
        """Refuse to start unless the budget covers every pair, since the tasks are spent before the first one."""
        rollout_count, cost, cap = 2 * len(manifest.validation), get_rollout_cost(settings, inputs), settings.budget.usd
        expected_usd = rollout_count * cost.usd
        estimate = f"{rollout_count} rollouts at ${cost.usd:.3f} (a {cost.basis}), about ${expected_usd:,.2f}"
        is_covered = not settings.is_paid if cap is None else cap >= expected_usd
        if not (is_covered or load_run_metadata(self.run_dir)):
            # The margin covers the startup check, and about $1 that each call in flight reserves.
            suggested_usd = math.ceil(GATE_MARGIN * expected_usd) + settings.executor.parallel
            raise InputError(
                f"the comparison takes {estimate}. Set budget.usd={suggested_usd} or more, or a lower splits.validation"
            )
        settings.require_budget()
        self.watcher.note(f"The comparison takes {estimate}.")
        return settings

    @override
    def _record_new_run(
        self,
        settings: Settings,
        inputs: RunInputs,
        manifest: SplitManifest,
        ledger: LedgerWriter,
        fingerprint: dict[str, str],
    ) -> None:
        rows: list[LedgerRow] = []
        if self.reuse_directory:
            rows, note = read_stored_baseline(self.reuse_directory, settings, inputs, manifest, fingerprint)
            inputs = replace(inputs, notes=(*inputs.notes, note))
        record_new_run(settings, inputs, manifest, ledger, fingerprint, comparison=self.comparison)
        ledger.add(*rows)

    @override
    def _create_run(self, base: GatedRun, proposer_model: Model) -> GatedRun:
        return ComparisonRun(**vars(base), comparison=self.comparison, challenger=self.challenger.strategy)
