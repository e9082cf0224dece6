"""What reusing stages saved in a finished search on the real engine, and whether it changed any outcome."""

import argparse
import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from rsi.api import Settings, Watcher
from rsi.core.errors import InputError
from rsi.core.threads import map_in_threads
from rsi.models.budget import Budget
from rsi.records.ledger import read_ledger
from rsi.records.schema import RolloutRow, RunMetadata, RunMetadataRow, StrategyRow
from rsi.runs.model_factory import open_model
from rsi.runs.run_inputs import open_sandbox_for_source, read_inputs
from rsi.scoring.score import score
from rsi.synthesis.engine import Engine
from strategy_schema.strategy import Strategy


def run(run_dir: Path, limit: int | None = None) -> dict[str, Any]:
    with read_ledger(run_dir) as ledger:
        facts = RunMetadata.model_validate(ledger.rows(RunMetadataRow, key="run")[0].value)
        strategies = {row.key: row.strategy for row in ledger.rows(StrategyRow)}
        rollouts = ledger.rows(RolloutRow)
    if facts.model_kind == "live":
        raise SystemExit("this runs rollouts again, so it takes only a simulated or recorded run")
    paid, whole, reusing = _count_tokens(rollouts)
    settings = Settings.model_validate(facts.settings)
    with closing(open_sandbox_for_source(settings.sandbox, settings.tasks.source, facts.model_kind)) as sandbox:
        inputs = read_inputs(settings, sandbox, Watcher())
        model = open_model(
            settings.model, Budget(None), tasks=[*inputs.tasks.values()], sandbox=sandbox, seed=settings.seed
        )

        def run_without_cache(row: RolloutRow) -> bool:
            task = inputs.tasks[row.task]
            if not isinstance(strategy := strategies[row.strategy], Strategy):
                raise InputError(f"agent={facts.agent} has no stages to reuse; give a run of agent=builtin")
            suite = Engine(model, sandbox, settings.terms).synthesize(strategy, task.view, row.draw).suite
            return score(sandbox, task, suite, until=inputs.objective).is_success(inputs.objective)

        fresh = map_in_threads(run_without_cache, reusing[:limit], sandbox.workers)
    return {
        "model": facts.model_kind,
        "challengers": len(whole),
        "tokens_per_challenger": {"with_reuse": paid.total() / len(whole), "without": whole.total() / len(whole)},
        "by_challenger": {number: {"with_reuse": paid[number], "without": whole[number]} for number in whole},
        "rollouts_run_again": len(fresh),
        "successes": {"with_reuse": sum(bool(row.success) for row in reusing[:limit]), "without": sum(fresh)},
        "outcomes_changed": sum(row.success != success for row, success in zip(reusing, fresh, strict=False)),
    }


def _count_tokens(rollouts: list[RolloutRow]) -> tuple[Counter[int], Counter[int], list[RolloutRow]]:
    """By challenger, the tokens paid for and those of whole rollouts; and the rollouts that reused a stage."""
    paid: Counter[int] = Counter()
    whole: Counter[int] = Counter()
    seen: set[str] = set()
    reusing = []
    for row in rollouts:
        stages = row.synthesis.stages if row.synthesis else ()
        if any(stage.key in seen for stage in stages):
            reusing.append(row)
        for stage in stages if row.challenger else ():
            tokens = stage.usage.input_tokens + stage.usage.output_tokens
            whole[row.challenger or 0] += tokens
            paid[row.challenger or 0] += 0 if stage.key in seen else tokens
        seen.update(stage.key for stage in stages)
    return paid, whole, reusing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--quick", action="store_true", help="run only 4 rollouts again")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    print(json.dumps(run(options.run_dir, 4 if options.quick else None), indent=None if options.json else 2))


if __name__ == "__main__":
    main()
