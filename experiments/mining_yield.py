"""How many validated tasks the miner makes with no model, beside the candidates that Repo2RLEnv finds."""

import argparse
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import types
import zipfile
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from typing import Any

from rsi.environments.checkout import open_checkout
from rsi.mining.builtin_datasets import FULL_PACKAGES
from rsi.mining.download import download_sdist
from rsi.mining.functions.pipeline import MineSettings, mine_functions
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.protocol import ResolvingSandbox
from rsi.tasks.check import check_tasks
from rsi.tasks.load import load_tasks

WEB = ("click", "flask", "starlette")
# Not looked at while the miner was written.
OTHERS = {"cachetools": "5.5.2", "funcy": "2.0", "marshmallow": "3.26.1"}
OTHERS |= {"sortedcontainers": "2.4.0", "sqlparse": "0.5.3", "tomlkit": "0.13.2"}
QUICK = {"inflection": FULL_PACKAGES["inflection"]}
# The defaults of its equivalence_tests pipeline.
PEER = "repo2rlenv==0.9.4"
PEER_OPTIONS: dict[str, Any] = {"file_glob": "**/*.py", "min_loc": 5, "max_loc": 60}
PEER_EXCLUDES = ["tests/**", "test_**", "**/test_*.py", "**/*_test.py", "**/conftest.py", "docs/**", "examples/**"]
PEER_EXCLUDES += ["**/__init__.py", "**/setup.py"]


def count_peer_candidates(packages: dict[str, str]) -> dict[str, int]:
    """Count candidates with the peer's own selection code. Validating them would need a model."""
    peer = sys.modules["peer"] = types.ModuleType("peer")
    with tempfile.TemporaryDirectory() as scratch:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.12"]
        subprocess.run([sys.executable, "-m", "pip", *download, "-d", scratch, PEER], check=True, stdout=sys.stderr)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            exec(wheel.read("repo2rlenv/pipelines/_function_extractor.py"), vars(peer))
    counts = {}
    for name, version in packages.items():
        with open_checkout(download_sdist(name, version)) as checkout:
            counts[name] = len(list(peer.walk_repo(checkout.root, exclude_glob=PEER_EXCLUDES, **PEER_OPTIONS)))
    return counts


def measure_memory_mb(pid: int | str = "self") -> float:
    """Return the memory of process `pid` and its descendants, counting shared pages once. Linux only."""
    with suppress(OSError, IndexError):
        own = int(re.findall(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0]) / 1024
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return own + sum(map(measure_memory_mb, children))
    return 0


def measure_cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def create_sandbox() -> closing[ResolvingSandbox]:
    return closing(open_sandbox(SandboxSettings(backend="bubblewrap")))  # Docker's processes would not be measured


def measure_mining(packages: dict[str, str], out: Path, settings: MineSettings) -> dict[str, Any]:
    samples, finished = [measure_memory_mb()], threading.Event()

    def sample() -> None:
        while not finished.wait(0.5):
            samples.append(measure_memory_mb())

    threading.Thread(target=sample, daemon=True).start()
    wall, cpu, reports = time.monotonic(), measure_cpu_seconds(), {}
    with create_sandbox() as sandbox:
        for name, version in packages.items():
            reports[name] = mine_functions(download_sdist(name, version), out, sandbox, settings).model_dump(
                exclude={"logs"}
            )
            print(name, reports[name], file=sys.stderr)
    finished.set()
    return {
        "tasks": sum(report["functions"] for report in reports.values()),
        "methods": sum(report["methods"] for report in reports.values()),
        "web_tasks": sum(report["functions"] for name, report in reports.items() if name in WEB),
        "wall_seconds": round(time.monotonic() - wall),
        "cpu_seconds": round(measure_cpu_seconds() - cpu),
        "peak_memory_mb": round(max(samples)),
        "packages": reports,
    }


def measure_quality(out: Path, sample: int) -> dict[str, Any]:
    """Return the verifiers' scores, and the result of checking a reloaded sample three times."""
    tasks = load_tasks(out).tasks
    scores = [score for task in tasks if isinstance(score := task.provenance["mutation_score"], float)]
    chosen = Random(0).sample(tasks, min(sample, len(tasks)))
    with create_sandbox() as sandbox:
        checks = [check_tasks(sandbox, chosen, panel=repeat == 0) for repeat in range(3)]
    return {
        "median_mutation_score": statistics.median(scores),
        "mean_mutation_score": statistics.mean(scores),
        "groups": len({task.group for task in tasks}),
        "bugfix_tasks": sum(task.provenance["kind"] == "bugfix" for task in tasks),
        "checked": len(chosen),
        "problems": {task: problem for check in checks for task, problem in check.problems.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--quick", action="store_true", help="five functions of one small package")
    parser.add_argument("--others", action="store_true", help="packages that the miner was not tuned on")
    parser.add_argument("--packages", nargs="+", metavar="NAME==VERSION", help="these instead")
    parser.add_argument("--limit", type=int, help="mine only this many functions of each package")
    parser.add_argument("--sample", type=int, default=60, help="how many tasks to check again")
    parser.add_argument("--out", type=Path, help="keep the tasks here; a second run resumes, and so measures less")
    options = parser.parse_args()
    named = dict(package.split("==") for package in options.packages or ())
    packages = named or (QUICK if options.quick else OTHERS if options.others else FULL_PACKAGES)
    with tempfile.TemporaryDirectory() as scratch:
        out = options.out or Path(scratch)
        result = measure_mining(packages, out, MineSettings(limit=5 if options.quick else options.limit))
        result |= measure_quality(out, 2 if options.quick else options.sample)
    peer = count_peer_candidates(packages)
    result["baseline"] = {"name": PEER, "candidates": sum(peer.values()), "packages": peer}
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
