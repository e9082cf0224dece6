"""The setting `agent`. It holds an agent file's content, so that neither a resume nor a cluster node needs the file."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from rsi.agents.external.agent_file import AgentFile, load_agent_file
from rsi.agents.protocol import Agent
from rsi.core.errors import InputError
from rsi.core.frozen_model import FrozenModel
from rsi.runs.config_directory import CONFIG_DIRECTORY, list_group_choices
from strategy_schema.load import format_suggestion

BUILTIN_AGENT = "builtin"
EMPTY_STRATEGY = "empty"  # the name of the Markdown strategy that has no text


class AgentSettings(FrozenModel):
    """Validates from a string too: "builtin", a preset's name, or the path of an agent file."""

    name: str = BUILTIN_AGENT  # or a preset's name, an agent file's name, or "python:" and a class name
    file: AgentFile | None = None
    _instance: Agent[Any] | None = None

    @classmethod
    def from_instance(cls, agent: Agent[Any]) -> Self:
        settings = cls(name=f"python:{type(agent).__name__}", file=None)
        settings._instance = agent
        return settings

    @property
    def instance(self) -> Agent[Any] | None:
        """The Python agent. It is not stored with a run."""
        return self._instance

    @property
    def is_builtin(self) -> bool:
        return self.name == BUILTIN_AGENT and self.file is None

    @model_validator(mode="before")
    @classmethod
    def _load_file(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if value == BUILTIN_AGENT:
            return {"name": value, "file": None}
        if value in (presets := list_group_choices("agent")):
            return {"name": value, "file": load_agent_file(CONFIG_DIRECTORY / "agent" / f"{value}.yaml")}
        if (path := Path(value)).suffix.lower() in (".yaml", ".yml"):
            return {"name": path.name, "file": load_agent_file(path)}
        choices = [BUILTIN_AGENT, *presets]
        hint = format_suggestion(value, choices) or f"; choose from {', '.join(choices)}, or give a .yaml file"
        raise InputError(f"there is no agent called {value!r}{hint}")
