"""Runs one rollout, on this machine or on a cluster node: the agent writes a suite, which is then scored."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

from rsi.core.errors import EnvironmentSetupError
from rsi.models.protocol import Model
from rsi.runs.agent_factory import create_agent
from rsi.runs.settings import SynthSettings
from rsi.sandbox.protocol import Sandbox
from rsi.scoring.fallback_mutants import get_fallback_mutants
from rsi.scoring.outcome import Objective, SuiteOutcome
from rsi.scoring.score import score
from rsi.tasks.agent_result import StageStore, Synthesis
from rsi.tasks.check import find_verifier_problem
from rsi.tasks.task import PanelProgram, Task
from rsi.tasks.termination import remove_hanging_programs
from rsi.tasks.view import INITIAL_PROGRAM
from strategy_schema.any_strategy import AnyStrategy


@dataclass(frozen=True)
class RolloutRequest:
    task: Task
    strategy: AnyStrategy
    draw: int
    until: Objective | None  # scoring stops once this is decided; None scores everything


@dataclass(frozen=True)
class RolloutResult:
    synthesis: Synthesis
    outcome: SuiteOutcome


class Executor(Protocol):
    def run(self, request: RolloutRequest, cache: StageStore) -> RolloutResult:
        """Called from many threads. Raises EnvironmentSetupError for a task that cannot be scored."""


class LocalExecutor:
    def __init__(self, settings: SynthSettings, model: Model, sandbox: Sandbox) -> None:
        self._write_suite = partial(
            create_agent(settings).write_suite, model=model, sandbox=sandbox, terms=settings.terms
        )
        self._sandbox = sandbox
        self._problems: dict[str, str | None] = {}  # by task digest

    def run(self, request: RolloutRequest, cache: StageStore) -> RolloutResult:
        task, until = request.task, request.until
        self._check_verifier(task)
        synthesis = self._write_suite(request.strategy, task.view, request.draw, cache=cache)
        scored_task = task if until == "reference_acceptance" else self._replace_hanging_panel(task)
        return RolloutResult(synthesis, score(self._sandbox, scored_task, synthesis.suite, until=until))

    def _check_verifier(self, task: Task) -> None:
        """Raise EnvironmentSetupError, before any inference, if the verifier of `task` rejects its reference."""
        if task.digest not in self._problems:  # checked once: a flaky verifier would pass some later check
            self._problems.setdefault(task.digest, find_verifier_problem(self._sandbox, task))
        if problem := self._problems[task.digest]:
            raise EnvironmentSetupError(problem)

    def _replace_hanging_panel(self, task: Task) -> Task:
        """Return `task` without hanging programs, and with fallback mutants if no invalid program remains."""
        remaining = remove_hanging_programs(self._sandbox, task)
        if remaining.invalid or not task.invalid:
            return remaining
        programs = get_fallback_mutants(self._sandbox, task) or (INITIAL_PROGRAM,)
        return task.replace(invalid=[PanelProgram(name="stand-in", program=program) for program in programs])
