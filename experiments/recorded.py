"""Single, the paper's engine and ours on recorded output of real models, all on the same terms."""

import argparse
import json
import os
import re
import sys
from contextlib import closing
from pathlib import Path

from experiments.comparison import CONFIGURATIONS, Configuration, compare_configurations, summarize_rows
from rsi.api import InputError, SandboxSettings, load_tasks, open_sandbox
from rsi.simulation.recorded_model import RecordedModel, read_recordings
from rsi.tasks.task import Task
from strategy_schema.presets import PRESETS

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SUITE_SECONDS = 10  # for every configuration: some recorded programs never end, and sound ones take milliseconds
QUICK_TASKS = 2
CHOICES = {
    **CONFIGURATIONS,
    "ours_without_examples": Configuration(PRESETS["improved"].model_copy(update={"stated_examples": False})),
}


def run(data: Path, seeds: range, names: list[str], workers: int, limit: int | None = None) -> dict[str, object]:
    """`data` holds `recorded.jsonl.gz` and `panels.jsonl.gz`. The components were tuned on even-numbered tasks."""
    recording = data / "recorded.jsonl.gz"
    recorded = read_recordings(recording)
    panels = load_tasks(data / "panels.jsonl.gz").tasks
    tasks = [task.with_suite_seconds(SUITE_SECONDS) for task in panels if task.id in recorded][:limit]
    if not tasks:
        raise InputError(f"{recording}: none of its tasks has a panel")
    model = RecordedModel(recording, tasks, seed=0)
    with closing(open_sandbox(SandboxSettings(workers=workers))) as sandbox:
        rows = list(
            compare_configurations(
                model, sandbox, tasks, {name: CHOICES[name] for name in names}, seeds, workers=workers
            )
        )
    halves = {
        half: summarize_rows([row for row in rows if _is_even(row.task) == (half == "even")], names)
        for half in ("even", "odd")
    }
    return {"model": model.kind, "seeds": list(seeds), **summarize_rows(rows, names), **halves}


def _is_even(task: Task) -> bool:
    return bool(re.search(r"[02468]$", task.id))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=CHOICES, default=["single", "paper", "ours"])
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="tasks at once")
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_TASKS} tasks and one seed")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.seeds < 1 or options.workers < 1:
        parser.error("--seeds and --workers must be at least 1")
    seeds = range(options.first_seed, options.first_seed + (1 if options.quick else options.seeds))
    try:
        result = run(options.data, seeds, options.only, options.workers, QUICK_TASKS if options.quick else None)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
