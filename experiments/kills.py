"""Kills a search with SIGKILL at random moments, resumes it, and compares it with a run that was never broken."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rsi.api import InputError
from rsi.records.ledger import read_ledger
from rsi.records.schema import ChallengerRow, RolloutRow, RunMetadataRow, StageRow

KILLS_A_RUN = 25
START_UP_SHARE = 0.2  # of the kills come at a random time after the start, whether or not work has begun


def read_outcomes(run_dir: Path) -> dict[str, Any]:
    """Return the results that must be equal between two runs of one search."""
    summary = json.loads((run_dir / "summary.json").read_text())
    with read_ledger(run_dir) as ledger:
        return {
            "winner": summary["winner"],
            "gate": summary["gate"],
            "rollouts": {
                row.key: (row.success, row.synthesis and row.synthesis.suite) for row in ledger.rows(RolloutRow)
            },
            "challengers": [(row.strategy, row.fate, row.wins, row.losses) for row in ledger.rows(ChallengerRow)],
        }


def run(
    overrides: Sequence[str], directory: Path, kills: int, seed: int, unbroken: Path | None = None
) -> dict[str, Any]:
    unbroken = unbroken or _run_to_completion(overrides, directory / "unbroken")
    with read_ledger(unbroken) as ledger:
        spend, stages = ledger.get_total_charges(), ledger.rows(StageRow)
    rng, same, in_gate, again = random.Random(seed), [], 0, 0.0
    for first in range(0, kills, KILLS_A_RUN):
        run_dir, count = directory / f"broken-{first}", min(KILLS_A_RUN, kills - first)
        # One kill in each equal part of the work, so that the gate gets its share.
        for part in range(count):
            goal = None if part < count - 1 and rng.random() < START_UP_SHARE else (part + 0.9 * rng.random()) / count
            _kill_search(overrides, run_dir, None if goal is None else int(goal * len(stages)), rng)
            in_gate += _get_progress(run_dir)[1]
        same.append(read_outcomes(_run_to_completion(overrides, run_dir)) == read_outcomes(unbroken))
        with read_ledger(run_dir) as ledger:
            again += ledger.get_total_charges() - spend
    return {
        "kills": kills,
        "kills_in_gate": in_gate,
        "runs": len(same),
        "same_as_unbroken": sum(same),
        "spend": spend,
        "paid_again_per_kill": again / kills,
        "dearest_stage": max(sum(call.usd for call in stage.calls) for stage in stages),
    }


def _build_command(overrides: Sequence[str], run_dir: Path) -> list[str]:
    return [sys.executable, "-m", "rsi.search", *overrides, f"run_dir={run_dir}"]


def _run_to_completion(overrides: Sequence[str], run_dir: Path) -> Path:
    done = subprocess.run(_build_command(overrides, run_dir), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return run_dir


def _kill_search(overrides: Sequence[str], run_dir: Path, stages: int | None, rng: random.Random) -> None:
    with subprocess.Popen(
        _build_command(overrides, run_dir), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as search:
        while stages is not None and _get_progress(run_dir)[0] < stages and search.poll() is None:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 2 if stages is None else 0.05))
        search.kill()
        if search.wait() >= 0:
            raise RuntimeError(f"the search ended before it could be killed: {search.communicate()[1].decode()}")


def _get_progress(run_dir: Path) -> tuple[int, bool]:
    """The stages that are finished, and whether the gate is under way."""
    try:
        with read_ledger(run_dir) as ledger:
            return ledger.count(StageRow), bool(
                ledger.get(RunMetadataRow, "winner") and not ledger.get(RunMetadataRow, "gate")
            )
    except InputError:
        return 0, False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="of the search; by default it is the default one")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="4 kills")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        overrides = ["mlflow.enabled=false", *options.overrides]
        result = run(overrides, Path(scratch), 4 if options.quick else options.kills, options.seed)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
