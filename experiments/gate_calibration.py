"""How often the gate releases when there is no gain, and when there is one, on simulated worlds."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from experiments.gate_worlds import GainWorld, ModuleWorld, create_no_effect_world
from experiments.optimizers import WorldAgent, run_gepa
from experiments.seeds import create_parser, map_seeds
from experiments.world import Settings, Strategy, World
from rsi.api import GateSettings, SearchSettings, run_gate
from rsi.scoring.metrics import compute_wilson_interval
from rsi.search.statistics import power

SPEND = 500  # of a search; what the gate promises does not depend on how its challenger was found
GAINS = (3, 5, 10)  # points
NULL_WORLDS: dict[str, Callable[[int, Settings], World]] = {"no_effect": create_no_effect_world, "modules": ModuleWorld}


def is_released(world: World, winner: Strategy, seed: int) -> bool:
    agent = WorldAgent(world)
    return run_gate(
        world.initial, winner, agent.get_tasks("validation"), agent, GateSettings(), seed=seed, width=16
    ).released


def run_null_search(kind: str, settings: Settings, seed: int) -> tuple[bool, bool]:
    """Return whether a search in a world without gains has a winner, and whether the gate releases it."""
    world = NULL_WORLDS[kind](seed, settings)
    winner = WorldAgent(world).search(SearchSettings(), seed, SPEND).winner
    return winner != world.initial, winner != world.initial and is_released(world, winner, seed)


def gepa_names_winner(kind: str, settings: Settings, seed: int) -> bool:
    world = NULL_WORLDS[kind](seed, settings)
    return run_gepa(world, seed, SPEND, batch=3, reuse=False)[-1][1] != world.initial


def is_gain_released(points: int, settings: Settings, seed: int) -> bool:
    world = GainWorld(seed, settings, points / 100)
    return is_released(world, world.winner, seed)


def measure_ours(settings: Settings, seeds: range) -> dict[str, Any]:
    runs = {kind: map_seeds(partial(run_null_search, kind, settings), seeds) for kind in NULL_WORLDS}
    return {
        **summarize_releases(runs),
        "power": {str(gain): fmean(map_seeds(partial(is_gain_released, gain, settings), seeds)) for gain in GAINS},
        "planned_power": {str(gain): power(settings.sizes[2], gain / 100) for gain in GAINS},
    }


def summarize_releases(runs: dict[str, list[tuple[bool, bool]]]) -> dict[str, Any]:
    worlds = {}
    for kind, searches in runs.items():
        gated, rate = (fmean(column) for column in zip(*searches, strict=True))
        worlds[kind] = {
            "gated": gated,
            "false_release_rate": rate,
            "interval": compute_wilson_interval(rate, len(searches)),
        }
    releases = [release for searches in runs.values() for _, release in searches]
    return {
        "searches": len(releases),
        "false_release_rate": fmean(releases),
        "interval": compute_wilson_interval(fmean(releases), len(releases)),
        "worlds": worlds,
    }


def measure_gepa(settings: Settings, seeds: range) -> dict[str, Any]:
    rates = {kind: fmean(map_seeds(partial(gepa_names_winner, kind, settings), seeds)) for kind in NULL_WORLDS}
    return {"gepa_names_winner": rates}


def main(argv: Sequence[str] | None = None) -> None:
    measures = {"ours": measure_ours, "gepa": measure_gepa}
    args = create_parser(__doc__, measures).parse_args(argv)
    seeds = range(args.first_seed, args.first_seed + (args.seeds or (20 if args.quick else 2000)))
    report: dict[str, Any] = {"simulated": True, "seeds": len(seeds), "first_seed": seeds.start}
    for name in args.only or measures:
        report |= measures[name](args.settings, seeds)
    print(json.dumps(report) if args.json else "\n".join(f"{key}: {value}" for key, value in report.items()))


if __name__ == "__main__":
    main()
