"""The result files of a run."""

from pathlib import Path

from rsi.core.frozen_model import FrozenModel
from rsi.search.decision import Decision

SUMMARY_FILE = "summary.json"
WINNER_FILE = "winner.json"  # frozen before the gate
FROZEN_FILE = "frozen.json"  # the strategy to use: the winner if the gate released it, else the initial one


class RunSummary(FrozenModel):
    format_version: int = 1
    run_dir: Path
    finished: bool
    stopped_because: str
    agent: str = "builtin"
    model: str
    proposer_model: str | None = None  # if it is not `model`
    model_kind: str
    simulated: bool
    objective: str
    splits: dict[str, int]
    challengers: int
    rollouts: int
    spend: float  # dollars; notional ones for the simulated model
    initial: str
    winner: str
    changes: tuple[str, ...]  # from the initial strategy to the winner
    gate: Decision | None
    notes: tuple[str, ...]
    dropped: dict[str, str] = {}  # by task ID, why its environment is unusable

    @property
    def released(self) -> bool:
        return bool(self.gate and self.gate.released)
