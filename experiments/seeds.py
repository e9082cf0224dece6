"""What the benchmarks on the simulated world share: their options, and a run for each seed on all cores."""

import argparse
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from pathlib import Path
from statistics import stdev

from pydantic import TypeAdapter

from experiments.world import Settings


def create_parser(description: str | None, optimizers: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--quick", action="store_true", help="a few seeds, to see that it runs")
    parser.add_argument(
        "--settings", type=_load_settings, default=Settings(), metavar="FILE", help="the world's, as JSON"
    )
    parser.add_argument("--seeds", type=_parse_positive, metavar="N")
    parser.add_argument("--first-seed", type=int, default=0, metavar="K")
    parser.add_argument("--only", action="append", choices=list(optimizers), help="may be repeated")
    return parser


def map_seeds[T](run: Callable[[int], T], seeds: range) -> list[T]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(run, seeds, chunksize=1 + len(seeds) // 100))


def compute_margin_of_error(values: Sequence[float]) -> float | None:
    """Return half the width of the 95% interval for the mean of `values`."""
    return 1.96 * stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def _load_settings(path: str) -> Settings:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        return TypeAdapter(Settings).validate_json(text, extra="forbid")
    except (OSError, ValueError) as error:
        names = ", ".join(field.name for field in fields(Settings))
        raise argparse.ArgumentTypeError(f"{path}: {error}\nThe settings are {names}") from error


def _parse_positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
