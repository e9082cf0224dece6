"""The overrides saved with a run, so that `run_dir=DIR` alone resumes it."""

from pathlib import Path

from rsi.core.errors import InputError
from rsi.core.git import strip_credentials
from rsi.records.reader import JOURNAL_FILE
from rsi.records.run_directory import OVERRIDES_FILE, check_run_directory, load_overrides, save_overrides
from rsi.records.schema import RunMetadata
from rsi.runs.agent_settings import BUILTIN_AGENT
from rsi.runs.config_directory import list_group_choices
from rsi.runs.overrides import PATH_SETTINGS, compose, parse_overrides
from rsi.runs.resume import (
    TRANSIENT_SETTINGS,
    flatten_settings,
    has_dotted_prefix,
    is_fixed,
    list_conflicts,
    load_run_metadata,
    refuse_changes,
    restore_settings,
)
from rsi.runs.run_inputs import BUILTIN_SOURCES, NAMED_STRATEGIES
from rsi.runs.settings import Settings


def compose_with_saved_overrides(arguments: list[str]) -> tuple[Settings, dict[str, str]]:
    """Return the settings and overrides for `arguments`, merged over those of the run that `run_dir` names."""
    explicit = parse_overrides(arguments)
    if "run_dir" not in explicit:
        return _compose_settings(explicit), explicit
    run_dir = Path(explicit["run_dir"])
    metadata, saved = load_run_metadata(run_dir), load_overrides(run_dir)
    if metadata:
        return _resolve_resumed_settings(metadata, saved, explicit), saved | explicit
    if explicit.keys() == {"run_dir"} and (run_dir / JOURNAL_FILE).exists() and not (run_dir / OVERRIDES_FILE).exists():
        check_run_directory(run_dir)
        raise InputError(f"{run_dir}: the run stopped before it saved its settings; repeat the command that started it")
    return _compose_settings(saved | explicit), saved | explicit


def save_persistent_overrides(run_dir: Path, overrides: dict[str, str]) -> None:
    persistent = {
        key: _resolve_path(key, value)
        for key, value in overrides.items()
        if key not in ("run_dir", "gate.complete", "plan.pilot") and strip_credentials(value) == value
    }
    save_overrides(run_dir, persistent)


def _resolve_resumed_settings(metadata: RunMetadata, saved: dict[str, str], explicit: dict[str, str]) -> Settings:
    """Apply to the stored settings only those that an override names. Defaults, aliases and conf/ may have changed."""
    # The ledger has the content of the agent file, which is read again only if `explicit` names it.
    saved = {key: value for key, value in saved.items() if key != "agent"}
    new_keys = {key for key, value in explicit.items() if saved.get(key) not in (value, _resolve_path(key, value))}
    overrides = saved | {key: explicit[key] for key in new_keys}
    experiment = overrides.get("experiment", "")
    if not ("experiment" in new_keys or experiment in list_group_choices("experiment") or Path(experiment).is_file()):
        overrides.pop("experiment", None)
    current = _compose_settings(overrides)
    all_values = flatten_settings(current.model_dump(mode="json"))
    requested = {name: all_values[name] for name in TRANSIENT_SETTINGS}
    for name in flatten_settings(current.model_dump(mode="json", exclude_unset=True)):
        keys = {key for key in overrides if has_dotted_prefix(name, [key]) or has_dotted_prefix(key, [name])}
        if "experiment" in new_keys or keys & new_keys or (keys and not is_fixed(name)):
            requested[name] = all_values[name]
    refuse_changes(list_conflicts(metadata, requested), Path(explicit["run_dir"]))
    return restore_settings(metadata, requested)


def _compose_settings(overrides: dict[str, str]) -> Settings:
    return compose(Settings, [f"{key}={value}" for key, value in overrides.items()])


def _resolve_path(key: str, value: str) -> str:
    """Make a path absolute, so that the run resumes from any working directory."""
    is_choice = value in (*BUILTIN_SOURCES, *NAMED_STRATEGIES, BUILTIN_AGENT, *list_group_choices(key))
    return str(Path(value).resolve()) if key in PATH_SETTINGS and not is_choice and Path(value).exists() else value
