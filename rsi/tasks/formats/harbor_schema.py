"""Harbor's task.toml, our table in it, and our panel manifest."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from rsi.core.frozen_model import FrozenModel
from rsi.sandbox.protocol import Environment, PytestCommand, PythonCommand, RelativePath, ShellCommand
from rsi.tasks.formats.file_layouts import TaskLabels
from rsi.tasks.task import UnsupportedTaskError, VerifierRule

FORMAT_VERSION = 1
CONFIG_FILE = "task.toml"
PANEL_MANIFEST_FILE = "panel/manifest.json"
PROVENANCE_FILE = "provenance.json"
_HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class RsiMetadata(FrozenModel):
    """The table [metadata.rsi]. It never repeats what a file in the directory says."""

    format_version: int
    id: str
    source: str
    held_out: bool = False
    suite_timeout: Seconds = 60
    script_timeout: Seconds = 1800
    labels: TaskLabels = TaskLabels()
    environment: Environment | None = None  # what the Dockerfile was written from, so that no Docker is needed
    tests: Literal["none", "text", "folder"] = "folder"
    # The SHA-256 of each file that we generated. Once one is edited, that part is read as a plain Harbor task.
    generated: dict[str, str] = {}


class GraderConfig(FrozenModel):
    """What the grader in tests/ runs: a shell command, pytest, or else the Python code in its directory."""

    rule: VerifierRule
    variables: dict[str, str]
    command: str | None = None
    arguments: tuple[str, ...] | None = None

    def to_command(self, read_code: Callable[[], str]) -> ShellCommand | PytestCommand | PythonCommand:
        if self.arguments is not None:
            return PytestCommand(arguments=self.arguments)
        return PythonCommand(code=read_code()) if self.command is None else ShellCommand(command=self.command)


class PanelMember(FrozenModel):
    name: str
    label: Literal["reference", "valid", "invalid"]
    origin: str = ""
    path: RelativePath  # a patch or a solve.sh, from the task's directory
    sha256: str


class PanelManifest(FrozenModel):
    format_version: int
    status: Literal["complete", "partial"]
    programs: tuple[PanelMember, ...]


class ConfigSection(BaseModel):
    """Harbor ignores unknown keys, and so do we."""

    env: dict[str, str] = {}
    network_mode: str = "public"

    def resolve_variables(self) -> dict[str, str]:
        """Return `env` with each `${NAME:-default}` as its default, since host variables may hold API keys."""
        matches = {name: _HOST_VARIABLE.fullmatch(value) for name, value in self.env.items()}
        return {name: match[2] if match else self.env[name] for name, match in matches.items()}

    def list_host_variables(self) -> list[str]:
        matches = filter(None, map(_HOST_VARIABLE.fullmatch, self.env.values()))
        return [match[1] for match in matches if match[2] is None]


class EnvironmentSection(ConfigSection):
    docker_image: str | None = None
    workdir: str | None = None
    os: str = "linux"
    gpus: int = 0
    tpu: Any = None
    healthcheck: Any = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None


class VerifierSection(ConfigSection):
    timeout_sec: Seconds = 600
    environment: EnvironmentSection | None = None
    environment_mode: str = "shared"
    collect: list[Any] = []


class HarborConfig(BaseModel):
    source: str | None = None
    task: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    environment: EnvironmentSection = EnvironmentSection()
    agent: ConfigSection = ConfigSection()
    verifier: VerifierSection = VerifierSection()
    solution: ConfigSection = ConfigSection()
    steps: list[Any] = []

    def reject_unsupported_features(self) -> None:
        environment, sections = self.environment, (self.environment, self.agent, self.verifier, self.solution)
        features = {
            "several steps": self.steps,
            f"the operating system {environment.os}": environment.os.lower() != "linux",
            "a GPU or TPU": environment.gpus or environment.tpu,
            "MCP servers": environment.mcp_servers,
            "agent skills": environment.skills_dir,
            "a health check": environment.healthcheck,
            "a network allowlist": any(section.network_mode == "allowlist" for section in sections),
            "an environment of the verifier's own": self.verifier.environment,
            "commands that collect artifacts": self.verifier.collect,
        } | {f"the host's variable {name}": True for section in sections for name in section.list_host_variables()}
        if unsupported := [feature for feature, used in features.items() if used]:
            raise UnsupportedTaskError(f"it needs {', '.join(unsupported)}")


def check_literal_variables(variables: dict[str, str]) -> dict[str, str]:
    """Return `variables`, unless Harbor would expand a `${NAME}` in them from the host."""
    if any(map(_HOST_VARIABLE.fullmatch, variables.values())):
        raise UnsupportedTaskError("one of its variables would be filled from the host")
    return variables
