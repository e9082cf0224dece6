"""Composition of Hydra overrides into validated settings."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error
from rsi.runs.agent_settings import AgentSettings
from rsi.runs.config_directory import CONFIG_DIRECTORY, list_group_choices
from rsi.runs.settings import Settings
from strategy_schema.load import format_suggestion

# A value that is not one of the group's files is the value of this setting.
_GROUP_SETTINGS = {"tasks": "tasks.source", "model": "model.name"}
PATH_SETTINGS = {"run_dir", "agent", "initial", "tasks", "tasks.source", "model.recording", "experiment"}
# Not parsed: Hydra's grammar rejects the spaces, commas and brackets of paths and addresses.
_LITERAL_SETTINGS = {*PATH_SETTINGS, "name", "model.name", "model.api_base", "mlflow.tracking_uri", "executor.address"}
_LITERAL_SETTINGS |= {"proposer.model", "proposer.api_base"}


def compose[M: BaseModel](kind: type[M], overrides: Sequence[str] = ()) -> M:
    """Return the settings of type `kind` with `overrides` applied. The last override of a setting takes precedence."""
    arguments, literals = _translate_overrides(kind, parse_overrides(overrides))
    config = _compose_with_hydra(arguments, literals)
    for name in sorted(config.keys() - Settings.model_fields.keys() - kind.model_fields.keys()):
        header_hint = "; start the file with `# @package _global_`"
        hint = header_hint if name == "experiment" else format_suggestion(name, kind.model_fields)
        raise InputError(f"the experiment sets {name!r}, which is not a setting{hint}")
    try:
        return kind.model_validate({name: value for name, value in config.items() if name in kind.model_fields})
    except ValidationError as error:
        raise InputError(f"bad setting: {format_validation_error(error)}") from error


def parse_overrides(overrides: Sequence[str]) -> dict[str, str]:
    settings = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or key.startswith("-"):
            raise InputError(f"{key!r} is neither an option of this command nor a setting of the form name=value")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        key = key.lstrip("+")
        value = value[1:-1] if is_quoted and key in _LITERAL_SETTINGS else value
        has_tilde = key in PATH_SETTINGS and value.startswith("~/")  # zsh leaves a `~` after `=` as it is
        settings[key] = str(Path(value).expanduser()) if has_tilde else value
    return settings


def _translate_overrides(schema: type[BaseModel], settings: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return Hydra's arguments, and the literal values to assign after composition."""
    known = {"experiment", *list_setting_names(schema)}
    known -= {
        group for group, setting in _GROUP_SETTINGS.items() if setting not in known
    }  # or `tasks=X` would be ignored
    arguments: list[str] = []
    literals: dict[str, str] = {}
    for key, value in settings.items():
        if key not in known and f"{key.rpartition('.')[0]}.*" not in known:
            suffix_matches = [name for name in sorted(known) if name.endswith(f".{key}")]
            hint = f"; did you mean {suffix_matches[0]}?" if suffix_matches else format_suggestion(key, known)
            raise InputError(f"{key!r} is not a setting of this command{hint}")
        choices = list_group_choices(key)
        if key == "experiment" and value.endswith(".yaml"):
            arguments += _select_experiment_file(Path(value))
        elif key == "agent":  # AgentSettings reads the file, since Hydra would interpolate a script's `${NAME}`
            literals[key] = value
        elif value in choices:
            arguments.append(f"{'+' if key == 'experiment' else ''}{key}={value}")
        elif key in _GROUP_SETTINGS and (key == "tasks" or not format_suggestion(value, choices) or "/" in value):
            arguments.append(f"{key}=named")
            literals.setdefault(_GROUP_SETTINGS[key], value)
        elif choices:
            hint = format_suggestion(value, choices) or f"; choose from {', '.join(choices)}"
            raise InputError(f"there is no {key} called {value!r}{hint}")
        elif key in _LITERAL_SETTINGS and value != "null":
            literals[key] = value
        else:
            arguments.append(f"++{key}={value}")
    return arguments, literals


def _select_experiment_file(path: Path) -> list[str]:
    if not path.is_file() or path.resolve().parent.name != "experiment":
        raise InputError(f"{path}: a custom experiment must be a file in a directory named `experiment`")
    return [f"hydra.searchpath=['rsi-user://{path.resolve().parents[1]}']", f"+experiment={path.stem}"]


def list_setting_names(schema: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of each field of `schema`; `name.*` stands for the keys of a dict."""
    for name, field in schema.model_fields.items():
        yield prefix + name
        for option in (field.annotation, *get_args(field.annotation)):
            if get_origin(option) is dict:
                yield f"{prefix}{name}.*"
            elif isinstance(option, type) and issubclass(option, BaseModel) and option not in (schema, AgentSettings):
                yield from list_setting_names(option, f"{prefix}{name}.")


def _compose_with_hydra(arguments: list[str], literals: dict[str, str]) -> dict[str, Any]:
    import hydra
    from hydra.core.plugins import Plugins
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    from rsi.runs.config_source import UserConfigSource

    Plugins.instance().register(UserConfigSource)
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
            config: Any = OmegaConf.to_container(hydra.compose("config", arguments), resolve=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise InputError(f"bad settings ({' '.join(arguments)}): {' '.join(str(error).split())[:400]}") from error
    for key, text in literals.items():
        section, _, name = key.rpartition(".")
        (config.setdefault(section, {}) if section else config)[name] = text
    return dict(config)
