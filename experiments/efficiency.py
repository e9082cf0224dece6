"""True gain against spend on the simulated world, for our search and the baselines."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any

from experiments.optimizers import IncumbentHistory, run_gepa, run_loop
from experiments.seeds import compute_margin_of_error, create_parser, map_seeds
from experiments.world import Settings, World
from rsi.api import SearchSettings

SPENDS = (1000, 2000, 4000, 8000)
# The loop does not start a batch that might not fit, so it is given more, and every course is cut at the spend.
SLACK = 400
Gains = dict[int, list[dict[int, float]]]  # batch size to each seed's gain at each spend


@dataclass(frozen=True)
class Optimizer:
    batches: tuple[int, ...]
    reuse: bool
    search: SearchSettings | None = None  # gepa has none

    def run(self, world: World, seed: int, budget: int, batch: int) -> IncumbentHistory:
        if self.search is None:
            return run_gepa(world, seed, budget, batch, self.reuse)
        return run_loop(world, seed, budget + SLACK, self.search.model_copy(update={"screen_size": batch}), self.reuse)


PAPER = SearchSettings(method="paper", components="in_turn")
OPTIMIZERS = {
    "ours": Optimizer((SearchSettings().screen_size,), True, SearchSettings()),
    "paper": Optimizer((5, 10, 25), False, PAPER),
    "gepa": Optimizer((3, 10, 25), False),
    "paper+reuse": Optimizer((10, 25), True, PAPER),
    "gepa+reuse": Optimizer((10, 25), True),
    "paper+optuna": Optimizer((10,), False, SearchSettings(method="paper")),  # with our choice of component
}


def measure_gains(name: str, batch: int, settings: Settings, spends: Sequence[int], seed: int) -> dict[int, float]:
    """Return the true gain, in points, of the optimizer's incumbent at each of `spends`."""
    world = World(seed, settings)
    history = OPTIMIZERS[name].run(world, seed, max(spends), batch)
    best = {spend: [strategy for spent, strategy in history if spent <= spend][-1] for spend in spends}
    return {spend: 100 * (world.true_rate(best[spend]) - world.true_rate(world.initial)) for spend in spends}


def summarize_results(results: dict[str, Gains], spends: Sequence[int]) -> dict[str, Any]:
    """Summarize `results`, giving a baseline its best batch size at each spend on these seeds."""
    summary: dict[str, Any] = {key: {name: {} for name in results} for key in ("gain", "margin", "batch", "by_batch")}
    for name, gains in results.items():
        for spend in spends:
            values = {batch: [seed[spend] for seed in seeds] for batch, seeds in gains.items()}
            means = {batch: fmean(values[batch]) for batch in values}
            best = max(means, key=means.__getitem__)
            cell = {
                "gain": means[best],
                "margin": compute_margin_of_error(values[best]),
                "batch": best,
                "by_batch": means,
            }
            for key, value in cell.items():
                summary[key][name][str(spend)] = value
    return summary


def format_table(summary: dict[str, Any]) -> str:
    lines = ["True gain in points ± 95% margin (batch size), on a simulated world"]
    for name, gains in summary["gain"].items():
        cells = (
            f"{spend}: {gain:4.1f} ± {summary['margin'][name][spend] or 0:.1f} ({summary['batch'][name][spend]:2})"
            for spend, gain in gains.items()
        )
        lines.append(f"{name:13}" + "   ".join(cells))
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__, OPTIMIZERS)
    parser.add_argument("--up-to", type=int, choices=SPENDS, help="the highest spend")
    parser.add_argument("--batch", type=int, action="append", help="the baselines' batch size; may be repeated")
    args = parser.parse_args(argv)
    seeds = range(args.first_seed, args.first_seed + (args.seeds or (2 if args.quick else 200)))
    spends = [spend for spend in SPENDS if spend <= (args.up_to or SPENDS[-1])]
    results: dict[str, Gains] = {}
    for name in args.only or (("ours", "paper", "gepa") if args.quick else OPTIMIZERS):
        chosen = args.batch or ([10] if args.quick else None)
        for batch in chosen if chosen and name != "ours" else OPTIMIZERS[name].batches:
            print(f"{name}, batch of {batch}", file=sys.stderr)
            run = partial(measure_gains, name, batch, args.settings, spends)
            results.setdefault(name, {})[batch] = map_seeds(run, seeds)
    about = {"simulated": True, "seeds": len(seeds), "first_seed": seeds.start, "settings": asdict(args.settings)}
    summary = summarize_results(results, spends)
    print(json.dumps(about | summary) if args.json else format_table(summary))


if __name__ == "__main__":
    main()
