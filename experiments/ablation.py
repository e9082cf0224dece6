"""The paper's ablation for any model: Single, three branches, peer validation, other pair counts, our strategies."""

import argparse
import json
import sys
from contextlib import closing
from pathlib import Path
from random import Random

import yaml
from pydantic import ValidationError

from experiments.comparison import CONFIGURATIONS, ComparisonRow, Configuration, compare_configurations, summarize_rows
from rsi.api import InputError, SandboxSettings, Stopped, load_strategy, load_tasks, open_sandbox
from rsi.core.files import format_validation_error
from rsi.mining.builtin_datasets import load_builtin_tasks
from rsi.models.budget import Budget
from rsi.models.preflight import check_model
from rsi.models.settings import ModelSettings
from rsi.models.terms import Terms
from rsi.runs.model_factory import open_model
from rsi.simulation.recorded_model import read_recordings
from strategy_schema.strategy import Strategy

QUICK_TASKS = 3


def run(options: argparse.Namespace) -> dict[str, object]:
    settings = ModelSettings.model_validate(options.model)
    if settings.kind == "live" and options.usd is None:
        raise InputError("a live model needs a cap: give --usd")
    check_model(settings)
    configurations = dict(CONFIGURATIONS)
    if options.strategy:
        if not isinstance(strategy := load_strategy(options.strategy), Strategy):
            raise InputError(f"{options.strategy}: --strategy must be a strategy of the built-in agent")
        configurations["searched"] = Configuration(strategy)
    allowance = Terms(allowance=options.allowance).allowance
    budget = Budget(options.usd)
    rows: list[ComparisonRow] = []
    stopped = None
    trusted = settings.kind == "simulated" and not options.tasks
    with closing(open_sandbox(SandboxSettings(), trusted=trusted)) as sandbox:
        tasks = load_tasks(options.tasks).tasks if options.tasks else load_builtin_tasks("demo", sandbox)
        if settings.recording:
            recorded = read_recordings(settings.recording)
            tasks = [task for task in tasks if task.id in recorded]
        # Shuffled, so that a limit or the cap leaves a fair sample.
        tasks = Random(options.seed).sample(tasks, len(tasks))[: QUICK_TASKS if options.quick else options.limit]
        model = open_model(settings, budget, tasks=tasks, sandbox=sandbox, seed=options.seed)
        try:
            for row in compare_configurations(
                model, sandbox, tasks, configurations, [options.seed], allowance=allowance, workers=options.workers
            ):
                rows.append(row)
        except Stopped as reason:
            stopped = str(reason)
    about = {"model": settings.name, "kind": settings.kind, "spend": budget.spent, "stopped_because": stopped}
    return {**about, **summarize_rows(rows, configurations)}


def _parse_model(text: str) -> object:
    """A name, or the model's settings in YAML or JSON."""
    try:
        return yaml.safe_load(text) if text.startswith("{") else {"name": text}
    except yaml.YAMLError as error:
        raise ValueError(text) from error


def _parse_positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=Path, help="by default, the built-in tasks")
    parser.add_argument(
        "--model", type=_parse_model, default="simulated", help="a name, or settings: '{name: N, api_base: URL}'"
    )
    parser.add_argument("--usd", type=float, help="the most to spend; required for a live model")
    parser.add_argument("--strategy", type=Path, help="a searched strategy, to compare as well")
    parser.add_argument("--allowance", type=int, default=Terms().allowance)
    parser.add_argument("--limit", type=_parse_positive, help="use only this many tasks")
    parser.add_argument("--workers", type=_parse_positive, default=2, help="tasks at once")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_TASKS} tasks")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.usd is not None and not options.usd >= 0:
        parser.error("--usd must be a number of dollars, zero or more")
    try:
        result = run(options)
    except (InputError, ValidationError) as error:
        print(format_validation_error(error) if isinstance(error, ValidationError) else error, file=sys.stderr)
        sys.exit(2)
    print(json.dumps(result, indent=None if options.json else 2))
    sys.exit(3 if result["stopped_because"] else 0)


if __name__ == "__main__":
    main()
