"""The limits of a rollout, which are fixed for a whole run."""

from pydantic import Field

from rsi.core.frozen_model import FrozenModel

ALLOWANCE_PER_PAIR = 1_200_000


class Terms(FrozenModel):
    """The same for every strategy in a run. No edit can change them."""

    pairs: int = Field(3, ge=1, le=9)
    # Weighted tokens for one rollout. Stored terms may be below the minimum that `check_terms` enforces.
    allowance: int = Field(default_factory=lambda fields: fields.get("pairs", 1) * ALLOWANCE_PER_PAIR, ge=1000)
