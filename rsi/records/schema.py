"""The ledger's tables, one row type for each. Rows are append-only, and a key is written once.

A new column needs a default, which older rows get when they are read. A new table is empty in an older ledger.
"""

import time
import uuid
from enum import StrEnum
from functools import cache
from typing import ClassVar, Literal

from pydantic import Field, JsonValue

from rsi.core.frozen_model import FrozenModel
from rsi.models.protocol import TokenUsage
from rsi.models.terms import Terms
from rsi.scoring.outcome import SuiteOutcome
from rsi.search.protocols import AttemptStatus, RolloutPurpose, SplitRole
from rsi.tasks.agent_result import Synthesis
from rsi.tasks.transcript import TranscriptMessage
from strategy_schema.any_strategy import AnyStrategy

FORMAT_VERSION = 2  # 2 added segments, transcripts and Markdown strategies


class LedgerRow(FrozenModel):
    table: ClassVar[str]
    key: str


class FactKey(StrEnum):
    """The keys of the `facts` table, each with the type of its value. `run_state.py` reads them."""

    RUN = "run"  # RunMetadata
    RUN_ID = "id"  # the run's key in the validation register
    WIDTH = "width"  # `search.width` when the run started
    CHALLENGERS = "challengers"  # `search.challengers` when the run started
    WINNER = "winner"  # a strategy digest
    STOPPED_BECAUSE = "stopped_because"  # written together with WINNER
    GATE = "gate"  # Decision
    COMPLETED_GATE = "gate.complete"  # the Decision of a gate that stopped early and was completed later
    SEGMENT_PREFIX = "segment."  # and a number: Segment
    INVOCATION_PREFIX = "invocation."  # and a number: the settings of one start or resume
    BROKEN_TASK_PREFIX = "broken."  # and a task digest: the error of its environment


class RunMetadataRow(LedgerRow):
    table = "facts"
    value: JsonValue


class Comparison(FrozenModel):
    """What `rsi compare` compares with the initial strategy. Only the mode "gate" spends tasks and can release."""

    mode: Literal["gate", "regression", "noise"]
    challenger: str  # its digest
    challenger_source: str  # a preset's name or an absolute path


class RunMetadata(FrozenModel):
    name: str
    model: str
    model_kind: str  # "live", "simulated" or "recorded"
    proposer_model: str | None = None  # if it is not `model`
    agent: str = "builtin"  # or a preset's name, an agent file's name, or "python:CLASS"
    objective: str
    initial: str  # the initial strategy's digest
    identity: dict[str, str]  # of segment 0
    settings: dict[str, JsonValue]  # without API keys
    notes: tuple[str, ...] = ()
    comparison: Comparison | None = None  # None for a search


class Segment(FrozenModel):
    """A part of a run that can be replayed as a whole. A run that cannot be replayed continues in a new segment."""

    number: int = 0
    identity: dict[str, str] = {}  # what a replay depends on
    terms: Terms = Terms()
    incumbent: str = ""  # the digest of the strategy that it starts from
    # The numbers below are totals of the earlier segments.
    challenger_offset: int = 0  # the highest challenger number, including those that have no result
    challenger_count: int = 0
    spend: float = 0.0
    usage_usd: float = 0.0  # the part of `spend` that recorded stages and proposals account for
    note: str = ""  # why it was started


class TaskRow(LedgerRow):
    """`key` is the task's digest."""

    table = "tasks"
    task_id: str
    role: SplitRole
    source: str
    language: str
    instruction: str | None = None  # None in rows of format 1


class StrategyRow(LedgerRow):
    """`key` is the strategy's digest."""

    table = "strategies"
    strategy: AnyStrategy


class StageRow(LedgerRow):
    """A cached part of a rollout, which other rollouts reuse. `key` is that of its cost item."""

    table = "stages"
    task: str
    stage: str
    round: int
    calls: tuple[TokenUsage, ...]
    output: JsonValue


class MessageRow(TranscriptMessage, LedgerRow):
    """`key` is a digest of the other columns, so a message that many stages share is stored once."""

    table = "messages"


class TranscriptRow(LedgerRow):
    """`key` is the stage's. It is a separate table, so that reading a cached stage does not load it."""

    table = "transcripts"
    messages: tuple[str, ...]  # keys of MessageRow, in order


class RolloutRow(LedgerRow):
    table = "rollouts"
    strategy: str
    task: str
    draw: int
    purpose: RolloutPurpose
    challenger: int | None  # the number of the challenger under evaluation when it first ran
    success: bool | None  # None: the task's environment was broken
    usd: float  # of the stages that it did not reuse
    started: float  # Unix time
    seconds: float
    synthesis: Synthesis | None
    outcome: SuiteOutcome | None
    segment: int = 0


class ProposalRow(LedgerRow):
    """A cached reply of the proposer's model. `key` is the digest of the model and the request."""

    table = "proposals"
    answer: JsonValue
    usage: TokenUsage


class ChallengerRow(LedgerRow):
    table = "challengers"
    number: int
    parent: str
    strategy: str | None
    component: str
    summary: str
    reason: str
    fate: AttemptStatus
    wins: int
    losses: int
    development: int | None
    lesson: str
    spend: float  # of the run, in dollars, when its result was recorded


class DevelopmentScoreRow(LedgerRow):
    table = "tracking"
    strategy: str
    successes: int
    tasks: int
    spend: float


class ChargeRow(LedgerRow):
    """A change in committed cost: a call's upper bound before it starts, then the correction after it ends."""

    table = "charges"
    # Ordered by time, because millions of random keys would scatter the writes over the whole index.
    key: str = Field(default_factory=lambda: f"{time.time_ns():x}{uuid.uuid4().hex[:12]}")
    usd: float


ROW_TYPES = tuple(LedgerRow.__subclasses__())


@cache
def get_column_defaults(row_type: type[LedgerRow]) -> dict[str, str | float]:
    """Return the values of the scalar columns that a row from an older ledger may lack."""
    defaults = {name: field.default for name, field in row_type.model_fields.items()}
    return {name: default for name, default in defaults.items() if isinstance(default, str | int | float)}
