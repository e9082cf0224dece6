"""The state that the stages of one rollout share: the task, the stage caps and the stage store."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.models.protocol import Message, Model
from rsi.models.terms import Terms
from rsi.models.token_allowance import TokenAllowance, count_weighted_tokens
from rsi.sandbox.protocol import Sandbox
from rsi.synthesis.prompts import compute_prompts_digest
from rsi.synthesis.repository_context import RepositoryOverview, build_overview
from rsi.synthesis.stage_caps import AllowanceShare, StageCaps
from rsi.tasks.agent_result import StageResult, StageStore, StageUse
from rsi.tasks.suite_runner import SuiteRunner
from rsi.tasks.view import TaskView
from strategy_schema.lesson import Stage

STAGE_FORMAT = 2  # increment it when a stage, or a program that it runs, would give another result for equal inputs

_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_locks_guard = threading.Lock()


@dataclass
class StageContext:
    model: Model
    sandbox: Sandbox
    store: StageStore | None
    terms: Terms
    percentages: dict[str, int]
    view: TaskView
    draw: int

    def __post_init__(self) -> None:
        self.round = 1
        self.runner = SuiteRunner(self.sandbox, self.view)
        self.stages: list[StageUse] = []
        self.notes: list[str] = []
        self.transcript: list[Message] = []  # of the current model stage
        self._caps = StageCaps(self.terms, self.percentages, self.model.kind)
        setup = (self.model.identity, compute_prompts_digest(), self.sandbox.prepare(self.view.environment))
        self._identity = compute_digest(STAGE_FORMAT, self.view, self.draw, self.terms.pairs, *setup)

    @cached_property
    def overview(self) -> RepositoryOverview:
        return build_overview(self.runner)

    def add_note(self, text: str) -> None:
        if (line := f"Round {self.round}: {text}") not in self.notes:
            self.notes.append(line)

    def run_model_stage[T: FrozenModel](
        self, stage: Stage, author: int | None, inputs: object, schema: type[T], run: Callable[[TokenAllowance], T]
    ) -> T:
        """Run or load a stage that calls the model. `inputs` must hold everything that `run` reads."""
        share: AllowanceShare = stage if stage in ("review", "feedback", "differential") else "branches"
        cap = self._caps.get_cap(share, author)
        allowance, self.transcript = TokenAllowance(self.model, cap), []
        result = self._run_or_load_stage(stage, (author, cap, inputs), lambda: run(allowance), allowance)
        self._caps.record_usage(share, author, count_weighted_tokens(result.calls))
        return schema.model_validate(result.output)

    def run_execution_stage[T: FrozenModel](
        self, stage: str, inputs: object, schema: type[T], run: Callable[[], T]
    ) -> T:
        """Run or load a stage that only executes programs."""
        return schema.model_validate(self._run_or_load_stage(stage, inputs, run, None).output)

    def _run_or_load_stage(
        self, stage: str, inputs: object, run: Callable[[], FrozenModel], allowance: TokenAllowance | None
    ) -> StageResult:
        key = compute_digest(self._identity, stage, self.round, inputs)
        # Concurrent rollouts with the same `key` must share one result, and pay for it once.
        with _locks_guard:
            lock = _locks.setdefault(key, threading.Lock())
        with lock:
            result = self.store.get(key) if self.store is not None else None
            if result is None:
                output = run().model_dump(mode="json")
                calls, transcript = (tuple(allowance.calls), tuple(self.transcript)) if allowance else ((), ())
                result = StageResult(
                    key=key, stage=stage, round=self.round, calls=calls, output=output, transcript=transcript
                )
                if self.store is not None:
                    self.store.put(result)
        self.stages.append(StageUse(key=key, stage=stage, round=self.round, usage=result.usage))
        return result
