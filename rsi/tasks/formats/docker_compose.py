"""The subset of Docker Compose that tasks use. Host variables are never read."""

import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict

from rsi.sandbox.protocol import DirectorySnapshot, Environment, ImageBuild, Service
from rsi.tasks.formats.task_directories import FileLayout, list_files, prefix_paths
from rsi.tasks.task import UnsupportedTaskError

COMPOSE_FILE = "docker-compose.yaml"
KEEP_ALIVE = ["sh", "-c", "sleep infinity"]
# Keys that give access to the host, or need features that the sandbox lacks.
REFUSED_KEYS = ("privileged", "cap_add", "devices", "gpus", "pid", "secrets", "configs", "env_file", "extends")
ContextResolver = Callable[[str], DirectorySnapshot]
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?::?([-?+])([^}]*))?\})")


def _parse_variables(value: object) -> object:
    """Convert a Compose list or mapping to a dict. Names without a value, which request the host's, are dropped."""
    if isinstance(value, list):
        return dict(item.split("=", 1) for item in value if isinstance(item, str) and "=" in item)
    if isinstance(value, dict):
        return {name: str(v).lower() if isinstance(v, bool) else v for name, v in value.items() if v is not None}
    return value or {}


Variables = Annotated[dict[str, str], BeforeValidator(_parse_variables)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


class ComposeBuild(_Section):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Variables = {}


class ComposeService(_Section):
    image: str | None = None
    build: Annotated[ComposeBuild | None, BeforeValidator(lambda v: {"context": v} if isinstance(v, str) else v)] = None
    command: Annotated[list[str], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v or [])] = []
    environment: Variables = {}
    working_dir: str | None = None
    network_mode: str = "none"
    volumes: list[str | dict[str, str | bool]] = []


class ComposeFile(_Section):
    services: dict[str, ComposeService]

    def build_environment(
        self, main: str, resolve_context: ContextResolver, defaults: Mapping[str, str]
    ) -> Environment:
        """Return the environment of service `main`. `resolve_context` maps a build context's path to its files."""
        if main not in self.services:
            raise UnsupportedTaskError(f"its {COMPOSE_FILE} has no service called {main}")
        services = {name: _convert_service(name, s, resolve_context, defaults) for name, s in self.services.items()}
        primary = services.pop(main)
        return Environment(image=primary.image, variables=primary.variables, services=tuple(services.values()))


def _convert_service(
    name: str, service: ComposeService, resolve_context: ContextResolver, defaults: Mapping[str, str]
) -> Service:
    def interpolate(text: str) -> str:
        return _VARIABLE.sub(lambda match: _expand_variable(match, defaults), text)

    unsupported = [key for key in REFUSED_KEYS if (service.model_extra or {}).get(key)]
    unsupported += [f"network_mode {service.network_mode}"] * (service.network_mode not in ("none", "bridge"))
    unsupported += [f"the volume {volume}" for volume in service.volumes if "LOGS_PATH" not in str(volume)]
    if unsupported:
        raise UnsupportedTaskError(f"its service {name} needs {', '.join(unsupported)}")
    image: str | ImageBuild = interpolate(service.image or "")
    if build := service.build:
        dockerfile = PurePosixPath(interpolate(build.dockerfile))
        if dockerfile.is_absolute() or ".." in dockerfile.parts:
            raise UnsupportedTaskError(f"the Dockerfile of its service {name} is outside the build context")
        args = {key: interpolate(value) for key, value in build.args.items()}
        image = ImageBuild(context=resolve_context(interpolate(build.context)), dockerfile=str(dockerfile), args=args)
    if not image:
        raise UnsupportedTaskError(f"its service {name} has no image")
    variables = {key: interpolate(value) for key, value in service.environment.items()}
    return Service(name=name, image=image, command=tuple(map(interpolate, service.command)), variables=variables)


def _expand_variable(match: re.Match[str], defaults: Mapping[str, str]) -> str:
    """Return the value of a Compose variable reference, such as `${NAME:-word}`, from `defaults`."""
    dollar, bare_name, name, operator, word = match.groups()
    value = defaults.get(bare_name or name)
    if operator == "?" and value is None:
        raise UnsupportedTaskError(f"it needs the host's variable {name}")
    if operator == "+":
        return word if value else ""
    return dollar or value or (word if operator == "-" else "")


def build_compose_layout(main: str, settings: dict[str, Any], environment: Environment) -> FileLayout:
    """Return a Compose file with its build contexts. `settings` are added to the service `main`."""
    layout: dict[str, str | Path] = {}
    services: dict[str, dict[str, Any]] = {}
    primary = Service(name=main, image=environment.image or "", variables=environment.variables)
    for service in (primary, *environment.services):
        if not re.fullmatch(r"\w[\w.-]*", service.name) or service.name in services:
            raise UnsupportedTaskError(f"a service cannot be called {service.name!r}")
        entry: dict[str, Any] = {"command": [_escape_dollars(word) for word in service.command]}
        entry["environment"] = {name: _escape_dollars(value) for name, value in service.variables.items()}
        if isinstance(build := service.image, ImageBuild):
            layout |= prefix_paths(f"contexts/{service.name}", list_files(build.context))
            args = {name: _escape_dollars(value) for name, value in build.args.items()}
            entry["build"] = {"context": f"contexts/{service.name}", "dockerfile": build.dockerfile, "args": args}
        else:
            entry["image"] = _escape_dollars(build)
        services[service.name] = {key: value for key, value in entry.items() if value}
    services[main] = settings | services[main]
    return layout | {COMPOSE_FILE: yaml.safe_dump({"services": services}, sort_keys=False)}


def _escape_dollars(text: str) -> str:
    return text.replace("$", "$$")
