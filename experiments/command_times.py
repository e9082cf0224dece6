"""Seconds for each command, start-up included, on a small input and on one ten times as large."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from experiments.recorded import DATA
from rsi.mining.download import download_sdist

PACKAGE = ("tomlkit", "0.13.2")
SANDBOX_SETTING = "sandbox=bubblewrap"


def list_commands(scale: int) -> dict[str, list[object]]:
    """Return the commands in an order in which each finds the output of the earlier ones."""
    splits = f"splits={{proposal:{8 * scale},development:{2 * scale},validation:{5 * scale}}}"
    search = [splits, f"search.challengers={scale}", "terms.pairs=1", "mlflow.enabled=false", "run_dir=run"]
    return {
        "--help": [],
        "schema": [],
        "doctor": [SANDBOX_SETTING],
        "gate": ["old.csv", "new.csv"],
        "plan": ["tasks=many.jsonl", "model=opus", SANDBOX_SETTING],
        "convert": ["many.jsonl", "--to", "harbor", "--out", "harbor", SANDBOX_SETTING],
        "check": ["many.jsonl", SANDBOX_SETTING],
        "synth": ["few.jsonl", "--strategy", "paper", "--out", "suites", SANDBOX_SETTING],
        "score": ["few.jsonl", "--suites", "suites", SANDBOX_SETTING],
        "panel": ["few.jsonl", "--out", "panels", SANDBOX_SETTING],
        "mine": [download_sdist(*PACKAGE), "--out", "mined", f"mine.limit={3 * scale}", SANDBOX_SETTING],
        "search": ["tasks=many.jsonl", *search, SANDBOX_SETTING],
        "sql": ["run", "FROM rollouts"],
        "report": ["run"],
        "export": ["run", "--out", "release"],
        "mirror": ["run"],
    }


def write_inputs(directory: Path, tasks: Path, scale: int) -> None:
    rng, lines = random.Random(scale), tasks.read_text(encoding="utf-8").splitlines(keepends=True)
    for name, count in (("few", 3 * scale), ("many", 50 * scale)):
        (directory / f"{name}.jsonl").write_text("".join(rng.sample(lines, count)), encoding="utf-8")
    for name in ("old", "new"):
        rows = (f"{task},{rng.randrange(2)},{rng.randrange(6)}\n" for task in range(1000 * scale))
        (directory / f"{name}.csv").write_text("task_id,success,caught\n" + "".join(rows))


def measure_commands(tasks: Path, scale: int, only: list[str] | None) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory), tasks, scale)
        for name, arguments in list_commands(scale).items():
            if only and name not in only:
                continue
            command, started = [sys.executable, "-m", "rsi", name, *map(str, arguments)], time.perf_counter()
            done = subprocess.run(command, cwd=directory, env=os.environ | {"RSI_HOME": directory}, capture_output=True)
            if done.returncode:
                raise RuntimeError(done.stderr.decode())
            seconds[name] = round(time.perf_counter() - started, 2)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=Path, default=DATA / "benchmarks/mbpp.jsonl", help="500 JSON Lines or more")
    parser.add_argument("--only", nargs="+", help="these commands, with any whose output they need")
    parser.add_argument("--quick", action="store_true", help="the small input only")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    scales = {"small": 1} if options.quick else {"small": 1, "large": 10}
    result = {size: measure_commands(options.tasks, scale, options.only) for size, scale in scales.items()}
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
