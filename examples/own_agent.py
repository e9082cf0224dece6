"""An agent and a strategy type of your own, with the same screen and gate."""

import random
from dataclasses import dataclass

from rsi.api import GateSettings, Proposal, Score, SearchSettings, run_gate, search


@dataclass(frozen=True)
class Hints:  # any hashable type will do
    topics: frozenset[str] = frozenset()


TOPICS = ["dates", "units", "unicode"]
TASKS = [f"{TOPICS[number % 3]}/{number}" for number in range(300)]


class HintEvaluator:
    def evaluate(self, rollouts):
        # Run your agent here. This toy one solves more tasks of a topic when it has a hint on it.
        scores = []
        for rollout in rollouts:
            success_rate = 0.9 if rollout.task.split("/")[0] in rollout.strategy.topics else 0.3
            scores.append(
                Score(success=random.Random(f"{rollout.task} {rollout.draw}").random() < success_rate, cost=1)
            )
        return scores


class HintProposer:
    def components(self, strategy):
        return ["topics"]

    def propose(self, parent, component, failures, history):
        topic = failures[0].task.split("/")[0]  # ask a model here
        return Proposal(Hints(parent.topics | {topic}) if topic not in parent.topics else None, component, topic)

    def graft(self, strategy, proposal):
        return Hints(strategy.topics | {proposal.summary})


proposal, development, validation = TASKS[:180], TASKS[180:240], TASKS[240:]
settings = SearchSettings(challengers=6)
result = search(
    Hints(), proposal, development, HintEvaluator(), HintProposer(), settings, seed=0, budget=2000, gate_tasks=60
)
decision = run_gate(Hints(), result.winner, validation, HintEvaluator(), GateSettings(), seed=0)
print(sorted(result.winner.topics), "released:", decision.released, "p =", decision.p_value)
