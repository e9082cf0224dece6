"""What the ledger adds to a rollout, when it is empty and when it is large.

A rollout here is what the search writes for one: 40 charges, 8 stages and itself, each in a call of its own, with a
look-up before each stage and before the rollout. Transcripts are timed separately.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import TokenUsage
from rsi.records.caches import LedgerStageCache
from rsi.records.ledger import LedgerWriter, query
from rsi.records.schema import ChargeRow, LedgerRow, RolloutRow, StageRow
from rsi.tasks.agent_result import StageResult, StageUse, Synthesis
from rsi.tasks.suite import Suite

TEXT = 'assert clamp("5", 0, 3) == 3\n' * 35  # about 1 kB


def create_rollout_rows(number: int) -> Iterator[LedgerRow]:
    name = compute_digest(number)
    keys = [compute_digest(name, stage) for stage in range(8)]
    for key in keys:
        yield from (ChargeRow(usd=0.01) for _ in range(5))
        yield StageRow(key=key, task=name, stage="branch0", round=1, calls=(TokenUsage(),) * 3, output=TEXT)
    uses = tuple(StageUse(key=key, stage="branch0", round=1, usage=TokenUsage()) for key in keys)
    yield RolloutRow(
        key=name,
        strategy=name,
        task=name,
        draw=0,
        purpose="screen",
        challenger=1,
        success=True,
        usd=0.4,
        started=0,
        seconds=1,
        synthesis=Synthesis(suite=Suite.from_files({"test_clamp.py": TEXT}), status="validated", stages=uses),
        outcome=None,
    )


def measure_writes(directory: Path, numbers: range) -> dict[str, float]:
    """Return milliseconds per rollout, including opening the ledger and the export to DuckDB."""
    rows = [row for number in numbers for row in create_rollout_rows(number)]
    wall, cpu = time.perf_counter(), time.process_time()
    with LedgerWriter(directory) as ledger:
        for row in rows:
            if not isinstance(row, ChargeRow):
                ledger.get(type(row), row.key)
            ledger.add(row)
    scale = 1000 / len(numbers)
    return {"wall_ms": (time.perf_counter() - wall) * scale, "cpu_ms": (time.process_time() - cpu) * scale}


def measure_transcripts(directory: Path, stage_count: int) -> float:
    """Return the CPU milliseconds to store and export a stage with 8 distinct messages of about 1 kB."""
    started = time.process_time()
    with LedgerWriter(directory) as ledger:
        for key in map(str, range(stage_count)):
            transcript = tuple({"role": "user", "content": f"{key} {index} {TEXT}"} for index in range(8))
            stage = StageResult(key=key, stage="branch0", round=1, output=TEXT, transcript=transcript)
            LedgerStageCache(ledger, "task").put(stage)
    return (time.process_time() - started) * 1000 / stage_count


def run(directory: Path, size: int, sample: int) -> dict[str, object]:
    empty = measure_writes(directory, range(sample))
    with LedgerWriter(directory) as ledger:
        for first in range(sample, size, 100):
            ledger.add(*(row for number in range(first, min(first + 100, size)) for row in create_rollout_rows(number)))
    large = measure_writes(directory, range(size, size + sample))
    with tempfile.TemporaryDirectory() as transcript_directory:
        transcript_cpu_ms = measure_transcripts(Path(transcript_directory), 8 * sample)
    return {
        "rollouts": query(directory, "SELECT count(*) FROM rollouts").rows[0][0] - sample,
        "empty": empty,
        "large": large,
        "stage_with_transcript_cpu_ms": transcript_cpu_ms,
        "peak_memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "disk_mb": {path.name: path.stat().st_size // 2**20 for path in directory.iterdir() if path.stat().st_size},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--quick", action="store_true", help="500 rollouts instead of 100,000")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        result = run(Path(directory), *((500, 100) if options.quick else (100_000, 1000)))
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
