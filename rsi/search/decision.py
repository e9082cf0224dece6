"""The result of the release gate."""

from rsi.core.frozen_model import FrozenModel


class Decision(FrozenModel):
    pairs: int
    both: int
    neither: int
    wins: int  # only the challenger succeeded
    losses: int
    p_value: float | None  # None if the gate stopped early or has no verdict
    alpha: float
    released: bool
    reason: str  # for display
    gain: float | None = None
    interval: tuple[float, float] | None = None  # 95%, for the gain
    stopped_early: bool = False
    dropped: tuple[str, ...] = ()  # tasks whose environment stayed broken
    weaker_p_value: float | None = None  # for "the challenger catches fewer invalid programs"
