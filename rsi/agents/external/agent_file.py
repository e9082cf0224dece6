"""The YAML file that describes how to install and run an external agent."""

from pathlib import Path
from typing import Annotated, Self

import yaml
from pydantic import ConfigDict, Field, ValidationError, model_validator

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error, read_bounded_text
from rsi.core.frozen_model import FrozenModel
from rsi.core.yaml_limits import load_yaml
from rsi.sandbox.protocol import AgentInstallation, RelativePath

MAX_AGENT_FILE_BYTES = 1_000_000

ShellScript = Annotated[str, Field(pattern=r"^\s*[^\s\x00][^\x00]*$")]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
VariableValue = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=30_000)]


class AgentFile(FrozenModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    command: ShellScript  # bash, run in the task's working directory
    install: ShellScript | None = None  # bash, run once with a network; installs into $RSI_AGENT_PREFIX
    tools: tuple[str, ...] = ()  # host programs that `install` and `command` need, such as "node"
    instructions_file: RelativePath = "AGENTS.md"  # where the strategy is written, in the working directory
    variables: dict[VariableName, VariableValue] = {}
    timeout: float = Field(1800, gt=0)  # seconds for one rollout

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.instructions_file.startswith("~"):
            raise ValueError("instructions_file: must be relative to the working directory; ~ is not expanded")
        if names := sorted(filter(_is_reserved_variable, self.variables)):
            raise ValueError(f"variables: rsi sets {', '.join(names)}; remove it")
        return self

    @property
    def installation(self) -> AgentInstallation | None:
        return AgentInstallation(script=self.install or "", tools=self.tools) if self.install or self.tools else None


def _is_reserved_variable(name: str) -> bool:
    provider, _, suffix = name.partition("_")
    return provider == "RSI" or (provider in ("OPENAI", "ANTHROPIC") and suffix in ("BASE_URL", "API_KEY"))


def load_agent_file(path: Path) -> AgentFile:
    """Read the agent file at `path`. Raises InputError."""
    try:
        return AgentFile.model_validate(load_yaml(read_bounded_text(path, MAX_AGENT_FILE_BYTES)))
    except ValidationError as error:
        raise InputError(f"{path}: not an agent file: {format_validation_error(error)}") from error
    except (yaml.YAMLError, ValueError) as error:  # PyYAML raises ValueError for an invalid date
        raise InputError(f"{path}: not valid YAML: {error}") from error
