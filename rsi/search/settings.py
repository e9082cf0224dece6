"""Settings of the search loop."""

import math
from typing import Literal

from pydantic import Field

from rsi.core.frozen_model import FrozenModel

DEFAULT_CHALLENGER_COUNT = 20  # if neither their number nor a budget would end the search
BASELINE_TASKS = 50  # proposal tasks on which a paid search first measures the initial strategy


class SearchSettings(FrozenModel):
    method: Literal["ours", "paper"] = "ours"
    components: Literal["learned", "in_turn"] = "learned"  # how the component to edit is picked
    challengers: int | None = Field(default=None, ge=1)  # edits to request; None continues until the budget ends
    screen_size: int = Field(default=5, ge=1)  # tasks in one batch; `paper` screens on one batch
    failures: int = Field(default=8, ge=1)  # the most failed rollouts that a proposer reads for one edit
    width: int = Field(default=1, ge=1)  # target number of concurrent rollouts

    @property
    def max_active_challengers(self) -> int:
        """The number of concurrent challengers. Larger batches would also fill `width`, but waste more on bad edits."""
        return math.ceil(self.width / self.screen_size)
