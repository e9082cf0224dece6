"""The optimizers that the benchmarks compare, each driving a `World` through what it allows an optimizer to use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from experiments.world import Strategy, World
from rsi.api import Attempt, Proposal, Rollout, Score, SearchResult, SearchSettings, search
from rsi.search.protocols import TrackingEvent

if TYPE_CHECKING:  # gepa has no build for Python 3.15, so it is imported where it is used
    from gepa.core.adapter import EvaluationBatch, ProposalFn
    from gepa.core.result import GEPAResult

# What an optimizer would return if it were stopped: each new best strategy, and the world's spend by then.
IncumbentHistory = list[tuple[float, Strategy]]


@dataclass(frozen=True)
class WorldAgent:
    """A world as the product's evaluator and proposer."""

    world: World
    reuse: bool = True

    def get_tasks(self, role: str) -> list[str]:
        return [str(task) for task in self.world.tasks[role]]

    def evaluate(self, rollouts: Sequence[Rollout[Strategy]]) -> list[Score | None]:
        return [self._score(rollout) for rollout in rollouts]

    def components(self, strategy: Strategy) -> Sequence[str]:
        return self.world.components

    def propose(
        self,
        parent: Strategy,
        component: str,
        failures: Sequence[Rollout[Strategy]],
        history: Sequence[Attempt[Strategy]],
    ) -> Proposal[Strategy]:
        before = self.world.spent
        child = self.world.propose(parent, [int(failure.task) for failure in failures], component)
        return Proposal(child, component, f"edit {child}", cost=self.world.spent - before)

    def graft(self, strategy: Strategy, proposal: Proposal[Strategy]) -> Strategy | None:
        assert proposal.strategy is not None
        return self.world.graft(strategy, proposal.strategy)

    def search(
        self, settings: SearchSettings, seed: int, budget: float | None, observe: Callable[[object], None] | None = None
    ) -> SearchResult[Strategy]:
        """The product's loop. The gate's cost is no part of the budget here."""
        tasks = self.get_tasks("proposal"), self.get_tasks("development")
        initial = self.world.initial
        return search(initial, *tasks, self, self, settings, seed=seed, budget=budget, gate_tasks=0, observe=observe)

    def _score(self, rollout: Rollout[Strategy]) -> Score:
        before = self.world.spent
        success = self.world.rollout(rollout.strategy, int(rollout.task), rollout.draw if self.reuse else None)
        return Score(success, self.world.spent - before)


def run_loop(world: World, seed: int, budget: float, settings: SearchSettings, reuse: bool) -> IncumbentHistory:
    history = [(0.0, world.initial)]

    def observe(event: object) -> None:
        if isinstance(event, TrackingEvent) and event.strategy != history[-1][1]:
            history.append((world.spent, event.strategy))

    WorldAgent(world, reuse).search(settings, seed, budget, observe)
    return history


class GepaAdapter:
    """A world as gepa's adapter. Each component's text is the handle of the strategy that last edited it."""

    def __init__(self, world: World, reuse: bool) -> None:
        self._world, self._draw = world, 0 if reuse else None
        self._development = set(world.tasks["development"])
        self._best = -1.0
        self.history: IncumbentHistory = [(0.0, world.initial)]
        self.asked = self.proposed = 0
        self.propose_new_texts: ProposalFn | None = self._propose

    def evaluate(
        self, batch: list[int], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[int, int]:
        from gepa.core.adapter import EvaluationBatch

        strategy = _parse_strategy(candidate)
        scores = [float(self._world.rollout(strategy, task, self._draw)) for task in batch]
        if batch[0] in self._development and sum(scores) > self._best:
            self._best = sum(scores)
            self.history.append((self._world.spent, strategy))
        return EvaluationBatch(outputs=batch, scores=scores, trajectories=batch if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: EvaluationBatch[int, int], components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        self.asked += 1
        results = zip(eval_batch.outputs, eval_batch.scores, strict=True)
        return dict.fromkeys(components_to_update, tuple({"task": task} for task, score in results if not score))

    def _propose(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        (component,) = components_to_update
        failures = [record["task"] for record in reflective_dataset[component]]
        child = self._world.propose(_parse_strategy(candidate), failures, component)
        self.proposed += 1
        return {component: str(child)}


class _NullLogger:
    def log(self, message: str) -> None:
        """gepa would print every step."""


def run_gepa(world: World, seed: int, budget: float, batch: int, reuse: bool) -> IncumbentHistory:
    """Run the gepa package with its defaults. It overshoots `budget`, so read the history at the intended spend."""
    from gepa.api import optimize

    adapter = GepaAdapter(world, reuse)
    result: GEPAResult[int, int] = optimize(
        seed_candidate=dict.fromkeys(world.components, str(world.initial)),
        trainset=world.tasks["proposal"],
        valset=world.tasks["development"],
        adapter=adapter,
        reflection_minibatch_size=batch,
        stop_callbacks=lambda gepa_state: world.spent >= budget,
        logger=_NullLogger(),
        cache_evaluation=False,  # its cache confuses training and validation tasks
        seed=seed,
    )
    # gepa only logs what a proposer raises, and a baseline that never proposes would be easy to beat.
    assert adapter.proposed == adapter.asked, "some of gepa's proposals failed"
    assert isinstance(result.best_candidate, dict)
    assert _parse_strategy(result.best_candidate) == adapter.history[-1][1], (
        "the course does not end at gepa's own winner"
    )
    return adapter.history


def _parse_strategy(candidate: dict[str, str]) -> Strategy:
    """Handles count upward, so the latest edit's is the whole strategy's."""
    return max(map(int, candidate.values()))
