"""Throughput against a provider with latency, and time and memory as the number of tasks grows."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from experiments.caching_sandbox import CachingSandbox
from rsi.api import Rollout, SandboxSettings, Settings, Strategy, Watcher, compose, load_tasks, open_sandbox
from rsi.records.caches import create_ledger_budget
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import StageRow
from rsi.runs.evaluator import LedgerEvaluator
from rsi.runs.event_recorder import EventRecorder
from rsi.runs.executor import LocalExecutor
from rsi.runs.model_factory import open_model
from rsi.sandbox.protocol import Sandbox

ROOT = Path(__file__).parents[1]
DISTINCT_TASKS = 4


def measure_throughput(directory: Path, in_flight: int, rollouts: int, latency: float) -> dict[str, Any]:
    """Time the real client, engine and ledger. Sandbox jobs are answered from an untimed pass."""
    path = _write_tasks(directory, DISTINCT_TASKS)
    command = [sys.executable, "-m", "tests.support.provider_process", str(path), str(latency)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        address, os.environ["ANTHROPIC_API_KEY"] = server.stdout.readline().split()
        settings = compose(Settings, ["model=opus", f"model.api_base={address}", f"tasks={path}"])
        with closing(CachingSandbox(open_sandbox(SandboxSettings()))) as sandbox:
            _time_rollouts(settings, sandbox, directory / "first", DISTINCT_TASKS, DISTINCT_TASKS)
            seconds, calls = _time_rollouts(settings, sandbox, directory / "timed", in_flight, rollouts)
    return {
        "in_flight": in_flight,
        "rollouts": rollouts,
        "calls": calls,
        "seconds": seconds,
        "share_of_ideal": calls * latency / in_flight / seconds,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def _time_rollouts(
    settings: Settings, sandbox: Sandbox, run_dir: Path, in_flight: int, rollouts: int
) -> tuple[float, int]:
    tasks = {task.digest: task for task in load_tasks(settings.tasks.source).tasks}
    batch = [Rollout(Strategy(), task, draw, "screen") for draw in range(rollouts // len(tasks)) for task in tasks]
    with LedgerWriter(run_dir) as ledger:
        budget = create_ledger_budget(ledger, 1e6)
        executor = LocalExecutor(settings, open_model(settings.model, budget), sandbox)
        recorder, started = EventRecorder(ledger, budget, Watcher()), time.perf_counter()
        LedgerEvaluator(tasks, "joint_success", executor, ledger, recorder, in_flight).evaluate(batch)
        return time.perf_counter() - started, sum(len(stage.calls) for stage in ledger.rows(StageRow))


def measure_growth(directory: Path, size: int) -> dict[str, float]:
    """Measure the time and memory of a one-challenger search in which all `size` tasks have a role."""
    command = [
        sys.executable,
        "-m",
        "rsi.search",
        f"tasks={_write_tasks(directory, size)}",
        f"run_dir={directory / str(size)}",
    ]
    command += [f"splits={{proposal:{size - 20},development:10,validation:10}}", "search.challengers=1"]
    started = time.perf_counter()
    search = subprocess.Popen([*command, "mlflow.enabled=false"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, search.returncode, usage = os.wait4(search.pid, 0)
    if search.returncode:
        raise RuntimeError(f"this failed: {command}")
    rollouts = json.loads((directory / str(size) / "summary.json").read_text())["rollouts"]
    return {"seconds": time.perf_counter() - started, "peak_mb": usage.ru_maxrss / 1024, "rollouts": rollouts}


def _write_tasks(directory: Path, count: int) -> Path:
    path = directory / f"{count}.jsonl"
    subprocess.run([sys.executable, "-m", "tests.support.generated_tasks", path, str(count)], cwd=ROOT, check=True)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="8 rollouts, and no growth")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        result = {
            # First, since a child's peak memory starts from its parent's.
            "growth": {size: measure_growth(Path(scratch), size) for size in (() if options.quick else (700, 7000))},
            "throughput": measure_throughput(Path(scratch), *((8, 8, 0.05) if options.quick else (64, 640, 1.0))),
        }
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
