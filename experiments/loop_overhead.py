"""The CPU time that the loop itself takes for each rollout, early and late in a long search."""

import argparse
import json
import random
import time
from collections.abc import Sequence

from rsi.api import Attempt, Proposal, Rollout, Score, SearchSettings, search


class InstantAgent:
    """Answers at once, so that nearly all of the time is the loop's. A strategy is a number."""

    def __init__(self, tasks: Sequence[str]) -> None:
        self._rng = random.Random(0)
        self._ease = {task: self._rng.gauss(0, 3) for task in tasks}
        self.clock: list[float] = []  # at each rollout

    def evaluate(self, rollouts: Sequence[Rollout[int]]) -> list[Score | None]:
        self.clock += [time.process_time()] * len(rollouts)
        return [Score(self._rng.gauss(self._ease[rollout.task]) > 0) for rollout in rollouts]

    def components(self, strategy: int) -> Sequence[str]:
        return "abcdefghijklmnopqrst"

    def propose(
        self, parent: int, component: str, failures: Sequence[Rollout[int]], history: Sequence[Attempt[int]]
    ) -> Proposal[int]:
        return Proposal(len(history) + 1, component, "an edit")

    def graft(self, strategy: int, proposal: Proposal[int]) -> int | None:
        return proposal.strategy


def measure_overhead(rollouts: int) -> dict[str, float]:
    tasks = [str(number) for number in range(600)]
    agent = InstantAgent(tasks)
    search(0, tasks[:500], tasks[500:], agent, agent, SearchSettings(), seed=0, budget=rollouts, gate_tasks=0)
    clock, tenth = agent.clock, len(agent.clock) // 10
    return {
        "rollouts": len(clock),
        "first_tenth_ms": 1000 * (clock[tenth] - clock[0]) / tenth,
        "last_tenth_ms": 1000 * (clock[-1] - clock[-1 - tenth]) / tenth,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--quick", action="store_true", help="5,000 rollouts and not 100,000")
    args = parser.parse_args()
    report = measure_overhead(5_000 if args.quick else 100_000)
    print(json.dumps(report) if args.json else "\n".join(f"{key}: {value:g}" for key, value in report.items()))
