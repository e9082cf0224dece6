"""Every setting of a search, with its default. `conf/` holds the named choices that differ from these."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from data_splits.split import SplitSettings
from rsi.agents.protocol import Agent
from rsi.core.errors import InputError
from rsi.core.frozen_model import FrozenModel
from rsi.models.prices import is_paid
from rsi.models.settings import ModelSettings, ProposerSettings
from rsi.models.terms import Terms
from rsi.runs.agent_settings import EMPTY_STRATEGY, AgentSettings
from rsi.sandbox.factory import SandboxSettings
from rsi.scoring.outcome import Objective
from rsi.search.gate import GateSettings
from rsi.search.settings import SearchSettings


class TaskLimits(FrozenModel):
    """For a command that takes its tasks as an argument, and therefore ignores `tasks.source`."""

    model_config = ConfigDict(extra="ignore")

    suite_seconds: float | None = Field(None, gt=0)  # for one run of a suite, in place of each task's own limit


class TaskSettings(TaskLimits):
    model_config = ConfigDict(extra="forbid")

    source: str = Field("demo", min_length=1)  # "demo", "full" or a path


class BudgetSettings(FrozenModel):
    usd: float | None = Field(None, gt=0)


class ExecutorSettings(FrozenModel):
    name: Literal["local", "ray"] = "local"
    parallel: int = Field(4, ge=1, le=4096)  # rollouts in flight
    address: str | None = None  # of the Ray cluster


class MlflowSettings(FrozenModel):
    enabled: bool = True
    tracking_uri: str | None = None  # None: the store that `rsi dashboard` shows


class PlanSettings(FrozenModel):
    gain: float = Field(0.05, gt=0, lt=1)  # the true gain that you care to detect
    pilot: int = Field(0, ge=0, le=100)  # rollouts that `rsi plan` pays for, to measure their cost
    offer: float | None = Field(None, gt=0)  # the cap that a paid run asks you to agree to
    allow_low_power: bool = False  # pay for a search even if its gate is unlikely to release anything


class SandboxedSettings(FrozenModel):
    """For a command that runs programs."""

    sandbox: SandboxSettings = SandboxSettings()


class ScoreSettings(SandboxedSettings):
    tasks: TaskLimits = TaskLimits()


class PaidSettings(SandboxedSettings):
    """For a command that also calls a model."""

    seed: int = Field(0, ge=0)
    model: ModelSettings = ModelSettings()
    budget: BudgetSettings = BudgetSettings()

    @property
    def models(self) -> dict[str, ModelSettings]:
        """Every model that the command calls, by the section of the settings that configures it."""
        return {"model": self.model}

    @property
    def is_paid(self) -> bool:
        return any(map(is_paid, self.models.values()))

    def require_budget(self) -> None:
        for model in self.models.values():
            if is_paid(model) and self.budget.usd is None:
                raise InputError(f"{model.name} is a paid model: set its spending cap with budget.usd=")


class SynthSettings(PaidSettings):
    tasks: TaskLimits = TaskLimits()
    agent: AgentSettings = AgentSettings()
    terms: Terms = Terms()
    executor: ExecutorSettings = ExecutorSettings()

    def replace_agent(self, agent: Agent[Any] | None) -> Self:
        """Return these settings with the Python `agent`, if any, and with the defaults that depend on it."""
        if agent is None:
            return self
        explicit = {name: value for name, value in self if name in self.model_fields_set}
        return self.model_validate(explicit | {"agent": AgentSettings.from_instance(agent)})


class TrackedSettings(FrozenModel):
    """For a command that uses MLflow."""

    mlflow: MlflowSettings = MlflowSettings()


class Settings(SynthSettings, TrackedSettings):
    """For a search."""

    name: str = "search"
    run_dir: Path | None = None  # None: a new directory under runs/
    initial: str = Field(  # a preset's name or a file
        default_factory=lambda fields: "paper" if fields["agent"].is_builtin else EMPTY_STRATEGY, min_length=1
    )
    objective: Literal["auto", Objective] = "auto"
    tasks: TaskSettings = TaskSettings()
    splits: SplitSettings = SplitSettings()
    search: SearchSettings = SearchSettings()
    gate: GateSettings = GateSettings()
    plan: PlanSettings = PlanSettings()
    proposer: ProposerSettings = ProposerSettings()

    @property
    def proposer_model(self) -> ModelSettings:
        return self.proposer.resolve_model(self.model)

    @property
    def models(self) -> dict[str, ModelSettings]:
        return super().models | ({} if self.proposer_model == self.model else {"proposer": self.proposer_model})

    @model_validator(mode="after")
    def _validate_model_kinds(self) -> Self:
        """One budget cannot mix real and notional dollars, and a run is either simulated or not."""
        if len(self.models) > 1 and any(model.kind != "live" for model in self.models.values()):
            raise ValueError(
                f"proposer settings need two live models, but model is {self.model.name} and proposer.model is "
                f"{self.proposer_model.name}"
            )
        return self
