"""Selects a comparison's tasks, and records their use in the registers."""

from dataclasses import replace
from pathlib import Path
from typing import override

from data_splits.manifest import SplitManifest, collect_fingerprints
from data_splits.split import select_comparison_tasks
from rsi.core.errors import InputError
from rsi.records.schema import Comparison
from rsi.runs.run_inputs import RunInputs
from rsi.runs.settings import Settings
from rsi.runs.split_assignment import SplitAssigner, digest_edits
from rsi.search.statistics import compute_mcnemar_p_value
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.load import StrategyLineage


class ComparisonAssigner(SplitAssigner):
    """`inputs.initial` is the baseline. Every selected task has the role "validation" in the run's own split."""

    def __init__(
        self, settings: Settings, inputs: RunInputs, run_dir: Path, comparison: Comparison, challenger: StrategyLineage
    ) -> None:
        super().__init__(settings, inputs, run_dir)
        self._mode = comparison.mode
        self._lineages = (inputs.initial, challenger)
        self._challenger_assigner = SplitAssigner(settings, replace(inputs, initial=challenger), run_dir)

    @override
    def preview_split(self, run_id: str = "", broken: dict[str, str] | None = None) -> SplitManifest:
        """Return the tasks to compare on. Raises InputError if they are too few for a significant result."""
        broken, splits, alpha = broken or {}, self._settings.splits, self._settings.gate.alpha
        items = [item for item in self._inputs.items if item.name not in broken]
        reserved, notes = self._find_reserved_fingerprints(run_id, items)
        excluded = {"reserved for another run's gate": reserved}
        if self._mode != "regression":  # which releases nothing, and reuses its own tasks for every pull request
            excluded["shaped one of the strategies"] = self._collect_inherited_fingerprints()
        # By default a gate takes every task, so that a repeat of the command cannot try again on the remainder.
        is_limited = self._mode != "gate" or "validation" in splits.model_fields_set
        manifest = select_comparison_tasks(
            items,
            splits,
            self._settings.seed,
            max_count=splits.validation if is_limited else None,
            spent=self._collect_ancestor_spent_fingerprints().union(
                *(register.get_spent_fingerprints() for register in self._registers)
            ),
            excluded=excluded,
        )
        notes = [*manifest.notes, *notes, *(f"Left out: {name}: {reason}." for name, reason in sorted(broken.items()))]
        if compute_mcnemar_p_value(task_count := len(manifest.validation), 0) > alpha:
            problem = f"{task_count} usable independent tasks cannot give a significant result at gate.alpha={alpha:g}."
            raise InputError(" ".join([f"{self._settings.tasks.source}: {problem}", *notes]))
        return manifest.model_copy(update={"notes": tuple(notes)})

    @override
    def reserve_tasks(self, run_id: str, manifest: SplitManifest) -> None:
        if self._mode == "gate":
            super().reserve_tasks(run_id, manifest)

    @override
    def spend_validation_tasks(self, run_id: str, manifest: SplitManifest, winner: AnyStrategy) -> None:
        """Spend a gate's tasks. A regression check selects between the strategies, so its tasks shape both."""
        if self._mode == "gate":
            super().spend_validation_tasks(run_id, manifest, winner)
        elif self._mode == "regression":
            fingerprints = collect_fingerprints(manifest.validation)
            for register in filter(self._is_writable, self._registers):
                for strategy, _ in self._lineages:
                    register.record_shaping(self._run_dir, strategy.digest, fingerprints, digest_edits(strategy))

    @override
    def collect_shaping_fingerprints(self, manifest: SplitManifest, strategy: AnyStrategy) -> set[str]:
        own = manifest.validation if self._mode == "regression" else ()
        return self._collect_inherited_fingerprints() | collect_fingerprints(own)

    @override
    def collect_spent_fingerprints(self, manifest: SplitManifest, winner: AnyStrategy) -> set[str]:
        own = manifest.validation if self._mode == "gate" and self._register else ()
        return self._collect_ancestor_spent_fingerprints() | collect_fingerprints(own)

    @override
    def _collect_inherited_fingerprints(self) -> set[str]:
        return super()._collect_inherited_fingerprints() | self._challenger_assigner._collect_inherited_fingerprints()

    def _collect_ancestor_spent_fingerprints(self) -> set[str]:
        return {fingerprint for _, frozen in self._lineages if frozen for fingerprint in frozen.spent}
