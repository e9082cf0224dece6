"""The settings of a panel, and the stored record of its members and inputs."""

from typing import Literal

from pydantic import Field

from rsi.core.frozen_model import FrozenModel
from rsi.models.token_allowance import TOKEN_LIMITS

FORMAT_VERSION = 1
PROVENANCE_KEY = "panel"  # in a task's provenance


class PanelSettings(FrozenModel):
    candidates: int = Field(default=30, ge=1, le=30)  # programs labelled for each task, besides the reference
    samples: int = Field(default=4, ge=1)  # programs requested from each model
    max_tokens: int = Field(default=TOKEN_LIMITS["live"].max_output, ge=1)
    seed: int = 0


class PanelBuildEntry(FrozenModel):
    name: str | None  # None for a candidate that was not chosen
    origin: str
    label: Literal["valid", "invalid"] | None  # None: the verifier gave no result
    program_digest: str
    failed: tuple[str, ...] = ()


class PanelBuildManifest(FrozenModel):
    format_version: int = FORMAT_VERSION
    task_id: str
    task_digest: str  # of the task with this panel
    inputs_digest: str  # of the input task, the settings, the models and their prompt
    status: Literal["complete", "partial"]
    shortfalls: tuple[str, ...]
    valid_mean_distance: float | None
    members: tuple[PanelBuildEntry, ...]  # the reference first
    others: tuple[PanelBuildEntry, ...]
    # Model samples whose reply was incomplete. Unless it is 0, the next run rebuilds the panel.
    missing_sample_count: int = Field(default=0, exclude_if=lambda count: count == 0)
