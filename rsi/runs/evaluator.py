"""The `Evaluator` that runs an agent's rollouts and records them in the ledger.

A run resumes by replaying its search. A recorded rollout is returned from the ledger at its original cost, so the
search loop makes the same choices again.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tenacity import Retrying, before_sleep_log, retry_if_exception_type, stop_after_attempt

from rsi.agents.protocol import AgentStrategy
from rsi.core.errors import EnvironmentSetupError
from rsi.core.frozen_model import compute_digest
from rsi.core.threads import map_in_threads
from rsi.proposer import RolloutTrace
from rsi.records.caches import LedgerStageCache
from rsi.records.ledger import LedgerWriter
from rsi.records.run_state import read_prefixed_facts
from rsi.records.schema import FactKey, RolloutRow, RunMetadataRow
from rsi.records.transcripts import read_transcripts
from rsi.runs.event_recorder import EventRecorder
from rsi.runs.executor import Executor, RolloutRequest, RolloutResult
from rsi.scoring.outcome import Objective
from rsi.search.protocols import Rollout, Score
from rsi.tasks.agent_result import Synthesis
from rsi.tasks.task import Task
from strategy_schema.any_strategy import AnyStrategy

MAX_SETUP_ATTEMPTS = 2
DRAWS_PER_SEGMENT = 1_000_000

_logger = logging.getLogger(__name__)


class LedgerEvaluator:
    def __init__(
        self,
        tasks: Mapping[str, Task],
        objective: Objective,
        executor: Executor,
        ledger: LedgerWriter,
        recorder: EventRecorder,
        parallel: int,
    ) -> None:
        self._tasks, self._objective, self._executor, self._ledger = tasks, objective, executor, ledger
        self._recorder, self._parallel = recorder, parallel
        self._paid_keys: set[str] = set()  # of cost items

    @property
    def broken_tasks(self) -> dict[str, str]:
        """The reason for each task whose environment is broken, including those found before a resume."""
        reasons = read_prefixed_facts(self._ledger, FactKey.BROKEN_TASK_PREFIX)
        return {task: str(reason) for task, reason in reasons.items()}

    def evaluate(self, rollouts: Sequence[Rollout[AnyStrategy]]) -> list[Score | None]:
        self._recorder.check_batch([self._compute_key(rollout) for rollout in rollouts if rollout.purpose != "gate"])
        # Rollouts that may share stages run one after the other, so that the first pays and the others reuse.
        groups = defaultdict(list)
        for rollout in dict.fromkeys(rollouts):
            groups[rollout.task, rollout.draw].append(rollout)
        group_scores = map_in_threads(self._score_group, list(groups.values()), self._parallel, paid=True)
        scores = {rollout: score for group in group_scores for rollout, score in group.items()}
        return [scores[rollout] for rollout in rollouts]

    def get_trace(self, rollout: Rollout[AnyStrategy]) -> RolloutTrace:
        row = self._ledger.get(RolloutRow, self._compute_key(rollout))
        if not (row and row.synthesis and row.outcome and row.purpose in ("explore", "screen")):
            raise LookupError(f"task {rollout.task} has no explore or screen rollout, so the proposer may not read it")
        transcripts = read_transcripts(self._ledger, row.synthesis)
        return RolloutTrace(self._tasks[rollout.task], row.synthesis, row.outcome, transcripts)

    def _score_group(self, group: list[Rollout[AnyStrategy]]) -> dict[Rollout[AnyStrategy], Score | None]:
        return {rollout: self._score_rollout(rollout) for rollout in group}

    def _score_rollout(self, rollout: Rollout[AnyStrategy]) -> Score | None:
        row = self._ledger.get(RolloutRow, self._compute_key(rollout)) or self._record_rollout(rollout)
        if row.synthesis is None or row.outcome is None:
            return None
        cost, reused = self._compute_cost(row.synthesis), self._compute_reused_share(row.synthesis)
        self._paid_keys.update(stage.key for stage in row.synthesis.stages)
        caught = row.outcome.caught_if_any if self._needs_full_scoring(rollout) else None
        return Score(bool(row.success), cost, caught, reused, row.outcome.reference_accepted)

    def _record_rollout(self, rollout: Rollout[AnyStrategy]) -> RolloutRow:
        started, strategy = time.time(), self._recorder.record_strategy(rollout.strategy)
        result, segment = self._execute_rollout(rollout), self._recorder.segment
        row = RolloutRow(
            key=self._compute_key(rollout),
            strategy=strategy,
            task=rollout.task,
            draw=rollout.draw,
            purpose=rollout.purpose,
            challenger=rollout.challenger and rollout.challenger + segment.challenger_offset,
            success=result.outcome.is_success(self._objective) if result else None,
            usd=self._compute_cost(result.synthesis) if result else 0.0,
            started=started,
            seconds=time.time() - started,
            synthesis=result.synthesis if result else None,
            outcome=result.outcome if result else None,
            segment=segment.number,
        )
        self._recorder.record_rollout(row)
        return row

    def _needs_full_scoring(self, rollout: Rollout[AnyStrategy]) -> bool:
        """Reference Acceptance rewards weak tests, so tracking must detect them before validation tasks are spent."""
        return rollout.purpose == "gate" or (rollout.purpose, self._objective) == ("track", "reference_acceptance")

    def _execute_rollout(self, rollout: Rollout[AnyStrategy]) -> RolloutResult | None:
        until = None if self._needs_full_scoring(rollout) else self._objective
        request = RolloutRequest(self._tasks[rollout.task], rollout.strategy, self._compute_draw(rollout), until)
        retrying = Retrying(
            retry=retry_if_exception_type(EnvironmentSetupError),
            stop=stop_after_attempt(MAX_SETUP_ATTEMPTS),
            before_sleep=before_sleep_log(_logger, logging.INFO),
            reraise=True,
        )
        try:
            return retrying(self._executor.run, request, LedgerStageCache(self._ledger, rollout.task))
        except EnvironmentSetupError as error:
            self._ledger.add(RunMetadataRow(key=FactKey.BROKEN_TASK_PREFIX + rollout.task, value=str(error)))
            return None

    def _compute_draw(self, rollout: Rollout[AnyStrategy]) -> int:
        """Return a draw unique to the segment, so that no rollout or stage of an earlier segment is reused."""
        return rollout.draw + DRAWS_PER_SEGMENT * self._recorder.segment.number

    def _compute_key(self, rollout: Rollout[AnyStrategy]) -> str:
        """Return the ledger key. An outcome's other inputs are in the segment's fingerprint or the fixed settings."""
        return compute_digest(_get_digest(rollout.strategy), rollout.task, self._compute_draw(rollout))

    def _compute_cost(self, synthesis: Synthesis) -> float:
        return sum(
            {stage.key: stage.usage.usd for stage in synthesis.stages if stage.key not in self._paid_keys}.values()
        )

    def _compute_reused_share(self, synthesis: Synthesis) -> float:
        """Return the share of tokens, not of dollars, since a local or recorded model costs nothing."""
        tokens = {stage.key: stage.usage.input_tokens + stage.usage.output_tokens for stage in synthesis.stages}
        return sum(count for key, count in tokens.items() if key in self._paid_keys) / (sum(tokens.values()) or 1)


@lru_cache(maxsize=256)
def _get_digest(strategy: AgentStrategy) -> str:
    return strategy.digest
