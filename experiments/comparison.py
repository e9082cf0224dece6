"""Several configurations of the engine on the same tasks, model and allowance."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean, stdev
from typing import NamedTuple

from experiments.caching_sandbox import CachingSandbox
from rsi.api import Strategy
from rsi.core.errors import EnvironmentSetupError
from rsi.models.protocol import Model, TokenUsage
from rsi.models.terms import Terms
from rsi.sandbox.protocol import ResolvingSandbox
from rsi.scoring.outcome import Objective, SuiteOutcome
from rsi.scoring.score import score
from rsi.synthesis.engine import Engine
from rsi.tasks.agent_result import StageResult
from rsi.tasks.task import Task
from strategy_schema.presets import PRESETS


class Configuration(NamedTuple):
    strategy: Strategy
    pairs: int = 3


UNCHECKED = Strategy(cross_execution=False, semantic_review=False, corrective_feedback=False, differential_steps=0)
CONFIGURATIONS = {
    "single": Configuration(UNCHECKED, pairs=1),
    "branches": Configuration(UNCHECKED),
    "paper": Configuration(PRESETS["paper"]),
    "paper_2_pairs": Configuration(PRESETS["paper"], pairs=2),
    "paper_4_pairs": Configuration(PRESETS["paper"], pairs=4),
    "ours": Configuration(PRESETS["improved"]),
}


class ComparisonRow(NamedTuple):
    """Every configuration on one task and draw."""

    task: Task
    outcomes: dict[str, SuiteOutcome]
    usage: dict[str, TokenUsage]  # as if no stage had been reused


class _StageCache(dict[str, StageResult]):
    def put(self, result: StageResult) -> None:
        self[result.key] = result


def compare_configurations(
    model: Model,
    sandbox: ResolvingSandbox,
    tasks: Sequence[Task],
    configurations: Mapping[str, Configuration],
    draws: Iterable[int],
    *,
    allowance: int = Terms().allowance,
    workers: int = 2,
) -> Iterator[ComparisonRow]:
    """Task by task, so that the rows so far are a fair comparison if the run stops."""
    draws = list(draws)

    def run(task: Task) -> list[ComparisonRow]:
        remembering, stages = CachingSandbox(sandbox), _StageCache()
        rows = [ComparisonRow(task, {}, {}) for _ in draws]
        try:
            for draw, row in zip(draws, rows, strict=True):
                for name, (strategy, pairs) in configurations.items():
                    engine = Engine(model, remembering, Terms(pairs=pairs, allowance=allowance), stages)
                    synthesis = engine.synthesize(strategy, task.view, draw)
                    until: Objective = "joint_success" if task.invalid else "reference_acceptance"
                    row.outcomes[name] = score(remembering, task, synthesis.suite, until=until)
                    row.usage[name] = sum((stage.usage for stage in synthesis.stages), TokenUsage())
        except EnvironmentSetupError as error:
            print(f"{task.id} is left out of every configuration: {error}", file=sys.stderr)
            return []
        return rows

    with ThreadPoolExecutor(workers) as pool:
        for done, rows in enumerate(pool.map(run, tasks), 1):
            yield from rows
            if done % 10 == 0:
                print(f"{done} of {len(tasks)} tasks", file=sys.stderr)


def summarize_rows(rows: Sequence[ComparisonRow], names: Iterable[str]) -> dict[str, object]:
    names = list(names)
    panels = [row for row in rows if row.task.invalid]
    return {
        "tasks": len({row.task.id for row in rows}),
        "joint_success": {name: _compute_mean([row.outcomes[name].joint_success for row in panels]) for name in names},
        "reference_acceptance": {
            name: _compute_mean([row.outcomes[name].reference_acceptance for row in rows]) for name in names
        },
        "gain_over_single": {
            name: _compute_gain(panels, name) for name in names if name != "single" and "single" in names
        },
        "tokens": {
            name: _compute_mean([row.usage[name].input_tokens + row.usage[name].output_tokens for row in rows])
            for name in names
        },
    }


def _compute_mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _compute_gain(rows: Sequence[ComparisonRow], name: str) -> dict[str, float | None]:
    """In Joint Success. Draws of one task are not independent, so the standard error is over tasks."""
    by_task: dict[str, list[int]] = {}
    for row in rows:
        gain = row.outcomes[name].joint_success - row.outcomes["single"].joint_success
        by_task.setdefault(row.task.id, []).append(gain)
    gains = [fmean(each) for each in by_task.values()]
    return {
        "mean": _compute_mean(gains),
        "standard_error": stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else None,
    }
