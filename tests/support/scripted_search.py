"""An evaluator and a proposer whose answers a test chooses. A strategy is the tuple of its edits' numbers."""

import random

from rsi.search.loop import SearchSettings, search
from rsi.search.protocols import Proposal, Score

PROPOSAL = [f"p{number}" for number in range(85)]
DEVELOPMENT = [f"d{number}" for number in range(25)]


def draw_uniform(*key):
    return random.Random(repr(key)).random()


def create_success_function(*good, gain=0.3):
    """Half of the tasks pass, and each good edit adds to that."""
    return lambda strategy, task: draw_uniform(task) < 0.5 + gain * len(set(strategy) & set(good))


class ScriptedAgent:
    def __init__(self, succeeds=None, cost=1.0):
        self.succeeds, self.cost = succeeds or create_success_function(2), cost
        self.batches, self.log, self.events, self.proposal_count = [], [], [], 0

    @property
    def rollouts(self):
        return [rollout for batch in self.batches for rollout in batch]

    def score(self, rollout):
        success = self.succeeds(rollout.strategy, rollout.task)
        return None if success is None else Score(success, self.cost)

    def evaluate(self, rollouts):
        self.batches.append(list(rollouts))
        self.log += [("ran", rollout) for rollout in rollouts]
        return [self.score(rollout) for rollout in rollouts]

    def components(self, strategy):
        return [f"component{number}" for number in range(20)]

    def propose(self, parent, component, failures, history):
        self.proposal_count += 1
        self.log += [("read", failure) for failure in failures]
        return self.edit(parent, component)

    def edit(self, parent, component):
        return Proposal((*parent, self.proposal_count), component, str(self.proposal_count), cost=self.cost)

    def graft(self, strategy, proposal):
        return (*strategy, int(proposal.summary))

    def search(self, seed=0, budget=None, gate_tasks=40, tasks=(PROPOSAL, DEVELOPMENT), losses=None, **settings):
        terms = {"seed": seed, "budget": budget, "gate_tasks": gate_tasks, "observe": self.events.append}
        return search((), *tasks, self, self, SearchSettings(**settings), losses=losses, **terms)
