"""Starts TestPrism's harness with our agent, which its own command line cannot load."""

import json
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml
from typer import Argument, Option

from rsi.core.errors import InputError
from rsi.core.frozen_model import compute_digest
from rsi.core.yaml_limits import load_yaml
from rsi.export.harness_trial import HarnessTrial, TrialOptions
from rsi.tasks.formats.testprism_reader import CONFIG_FILE, PATCH_SETS_DIRECTORY, TASKS_DIRECTORY, DatasetReader
from rsi.tasks.task import UnsupportedTaskError

AGENT_IMPORT_PATH = "rsi.export.testprism_agent:Agent"
RESULTS_FILE = "results.json"
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command(help=__doc__, context_settings={"help_option_names": ["-h", "--help"]})
def run_command(
    dataset: Annotated[Path, Argument(help=f"Contains {TASKS_DIRECTORY}/ and {PATCH_SETS_DIRECTORY}/.")],
    strategy: Annotated[Path, Option(help="A frozen or hand-written strategy file.")],
    model: Annotated[str, Option(help="A LiteLLM model name.")],
    budget_usd: Annotated[float, Option(help="The cap for all trials together.")],
    task: Annotated[list[str] | None, Option(help="A key, <source>/<task>. Default: the test tasks.")] = None,
    option: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="An agent or model option.")] = None,
    output_directory: Annotated[Path, Option("--out")] = Path("testprism-runs"),
    run_id: Annotated[str, Option(help="An existing run resumes.")] = "rsi",
    concurrency: Annotated[int, Option(min=1)] = 4,
) -> None:
    try:
        reader = DatasetReader(dataset)
        tasks = reader.dataset_root / TASKS_DIRECTORY / "test"
        if not tasks.is_dir():
            raise InputError(f"{dataset}: has no {TASKS_DIRECTORY}/test directory")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", run_id):
            raise InputError(f"--run-id {run_id}: containers are named after it, so use letters, digits and _.-")
        keys = _select_task_keys(reader, tasks, task)
        options = {"strategy": str(strategy.resolve()), **dict(map(_parse_option, option or ()))}
        settings = {
            "output_path": output_directory.resolve(),
            "run_id": run_id,
            "agent_name": None,
            "agent_import_path": AGENT_IMPORT_PATH,
            "dataset_path": tasks,
            "task_ids": keys,
            "model_name": model,  # only recorded, so the agent gets it again
            "agent_kwargs": _build_agent_arguments(model, budget_usd, options) | {"dataset": str(tasks)},
            "patch_set_path": _find_panel_directory(reader, keys),
            "cleanup": False,  # or the image is removed before the suite is scored
            "n_concurrent_trials": concurrency,
        }
        raise typer.Exit(_run_harness(settings, budget_usd))
    except (InputError, UnsupportedTaskError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error


def _run_harness(settings: dict[str, Any], budget_usd: float) -> int:
    try:
        from testprism.harness.testbench_harness import TestBenchHarness

        from rsi.export.testprism_agent import STOPPED_FILE, Agent
    except ImportError as error:
        raise InputError(f"install TestPrism beside rsi ({error})") from error
    Agent.mutable_options = {"budget_usd": budget_usd}
    run_dir = settings["output_path"] / settings["run_id"]
    # The harness takes any trial with a result for finished, even one that our cap or a provider's fault ended.
    for marker in _find_trial_files(run_dir, settings["task_ids"], STOPPED_FILE):
        marker.with_name(RESULTS_FILE).unlink(missing_ok=True)
    _create_harness(TestBenchHarness, settings, run_dir).run()
    print(run_dir / RESULTS_FILE)
    if stopped := _find_trial_files(run_dir, settings["task_ids"], STOPPED_FILE):
        print(f"stopped: {stopped[0].read_text('utf-8').strip()}", file=sys.stderr)
        print(f"Unfinished trials, counted as failures until the same command resumes: {len(stopped)}", file=sys.stderr)
    return 3 if stopped else 0


def _find_trial_files(run_dir: Path, keys: list[str], name: str) -> list[Path]:
    return [path for key in keys for path in (run_dir / key).glob(f"*/{name}")]


def _create_harness(harness: Callable[..., Any], settings: dict[str, Any], run_dir: Path) -> Any:
    is_new = not run_dir.exists()
    try:
        return harness(**settings)
    except ValueError as error:
        if is_new:  # the harness has created the directory but no lock in it, and would refuse it from now on
            shutil.rmtree(run_dir, ignore_errors=True)
        raise InputError(f"TestPrism refuses the run: {error}") from error


def _select_task_keys(dataset: DatasetReader, tasks: Path, requested_keys: list[str] | None) -> list[str]:
    keys = requested_keys or sorted(dataset.held_out or dataset.manifests)
    if not keys:
        raise InputError(f"{dataset.dataset_root}: has no test tasks and no panels; name tasks with --task")
    # The harness would also take a short name or a pattern, for which we would find no panel.
    if unknown := [key for key in keys if not (tasks / key / CONFIG_FILE).is_file()]:
        raise InputError(f"{tasks}: has no task with the key {unknown[0]}")
    return keys


def _build_agent_arguments(model: str, budget_usd: float, options: dict[str, Any]) -> dict[str, Any]:
    """Validate `options` before any image is built. The harness resumes only if the result equals its saved JSON."""
    unknown = {"budget_usd": budget_usd, **options}
    trial = HarnessTrial(TrialOptions.pop_from_arguments(model, unknown))
    if unknown:
        raise InputError(f"--option {next(iter(unknown))}: the agent has no such option")
    # The version keeps one run from mixing two strategies that were saved under the same path.
    return dict(json.loads(json.dumps(options))) | {"version": compute_digest(trial.metadata), "model_name": model}


def _find_panel_directory(dataset: DatasetReader, keys: list[str]) -> Path | None:
    """Return None if no task has a panel. The harness needs all or none, and refuses a manifest without evidence."""
    missing = [key for key in keys if key not in dataset.manifests or not dataset.manifests[key][1].oracle]
    if 0 < len(missing) < len(keys):
        raise InputError(f"{missing[0]} has no panel that TestPrism takes, and other tasks have; run the two apart")
    if missing:
        print("These tasks have no panels that TestPrism takes, so it scores on the reference alone.", file=sys.stderr)
    return None if missing else dataset.dataset_root / PATCH_SETS_DIRECTORY


def _parse_option(option: str) -> tuple[str, object]:
    name, _, value = option.partition("=")
    try:
        return name, load_yaml(value)
    except yaml.YAMLError as error:
        raise InputError(f"--option {name}: {value!r} is not a YAML value") from error


if __name__ == "__main__":
    app(prog_name="python -m rsi.export.testprism")
