"""What an agent returns for one task, and the store of its finished stages."""

from typing import Protocol

from pydantic import JsonValue

from rsi.core.frozen_model import FrozenModel
from rsi.models.protocol import Message, TokenUsage
from rsi.tasks.suite import Suite


class StageResult(FrozenModel):
    key: str  # the digest of everything that the stage read, its cap, its round and the draw
    stage: str
    round: int
    calls: tuple[TokenUsage, ...] = ()  # one for each model call
    output: JsonValue
    transcript: tuple[Message, ...] = ()  # in OpenAI's chat format; a StageStore need not return it from `get`

    @property
    def usage(self) -> TokenUsage:
        return sum(self.calls, TokenUsage())


class StageStore(Protocol):
    """Stores finished stages, so that a challenger or a resumed run does not pay for them again."""

    def get(self, key: str) -> StageResult | None: ...

    def put(self, result: StageResult) -> None: ...


class StageUse(FrozenModel):
    key: str
    stage: str
    round: int
    usage: TokenUsage  # as when it first ran


class Synthesis(FrozenModel):
    suite: Suite  # empty if the agent found none
    status: str  # "validated", "provisional" or "no_suite"
    stages: tuple[StageUse, ...]
    notes: tuple[str, ...] = ()  # what happened, for the proposer: cross verdicts, reviews, corrections, limits met
    witness_count: int = 0  # the programs on which the suite passed
