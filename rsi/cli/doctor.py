import shutil
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from rsi.cli.formatting import format_table, truncate_to_line
from rsi.cli.parameters import JsonTerminal, Overrides
from rsi.core import paths
from rsi.core.errors import EnvironmentSetupError, InputError, Stopped
from rsi.core.git import strip_credentials
from rsi.models.preflight import check_configuration, check_deprecation
from rsi.models.prices import require_prices
from rsi.reporting.mlflow.tracking_store import resolve_tracking_uri
from rsi.runs.agent_factory import create_agent, create_external_agent
from rsi.runs.overrides import compose
from rsi.runs.run_inputs import read_agent_strategy
from rsi.runs.settings import Settings
from rsi.sandbox.factory import open_sandbox
from rsi.sandbox.protocol import Environment, PythonCommand, SandboxJob

MIN_FREE_BYTES = 2e9


def run_command(overrides: Overrides, terminal: JsonTerminal) -> None:
    settings = compose(Settings, overrides)
    checks = {
        "sandbox": _check_sandbox,
        "key": _check_keys,
        "price": _check_prices,
        "deprecation": _check_deprecation,
        "agent": _check_agent,
        "terms": _check_terms,
        "disk": _check_disk_space,
        "mlflow": _check_mlflow,
    }
    results = {name: _run_check(check, settings) for name, check in checks.items()}
    fields = {name: {"ok": ok, "detail": text} for name, (ok, text) in results.items()}
    rows = {name: f"{'ok     ' if ok else 'MISSING'}  {text}" for name, (ok, text) in results.items()}
    terminal.print_result({"ok": all(ok for ok, _ in results.values()), **fields}, format_table(rows))


def _run_check(check: Callable[[Settings], str], settings: Settings) -> tuple[bool, str]:
    """Return whether `check` passed, and its detail or error message."""
    try:
        return True, check(settings)
    except (InputError, Stopped, EnvironmentSetupError, OSError) as error:
        return False, str(error)


def _check_sandbox(settings: Settings) -> str:
    with closing(open_sandbox(settings.sandbox)) as sandbox:
        result = sandbox.run(SandboxJob(environment=Environment(), command=PythonCommand(code="import pytest")))
    if result.exit_code != 0:
        raise InputError(f"{sandbox.name} cannot run Python: {truncate_to_line(result.output)}")
    return f"{sandbox.name} ran a job"


def _check_keys(settings: Settings) -> str:
    for section, model in settings.models.items():
        check_configuration(model, section)
    return "; ".join(f"{model.name} has what it needs" for model in settings.models.values()) + " (no request was sent)"


def _check_prices(settings: Settings) -> str:
    prices = [(model.name, require_prices(model, section)) for section, model in settings.models.items()]
    return "; ".join(
        f"{name}: ${price.input:g} for a million input tokens, ${price.output:g} for output" for name, price in prices
    )


def _check_deprecation(settings: Settings) -> str:
    for model in settings.models.values():
        check_deprecation(model)
    return "no model is refused as deprecated"


def _check_agent(settings: Settings) -> str:
    create_agent(settings)
    read_agent_strategy(settings.initial, settings.agent)
    if not settings.agent.file:
        return f"{settings.agent.name} needs no installation"
    with closing(open_sandbox(settings.sandbox)) as sandbox:
        create_external_agent(settings.agent.file, settings.model.kind).install(sandbox, Environment())
    return f"{settings.agent.name} is installed (it was not started)"


def _check_terms(settings: Settings) -> str:
    create_agent(settings).check_terms(settings.terms)
    return f"terms.allowance={settings.terms.allowance} gives every stage a full reply"


def _check_disk_space(settings: Settings) -> str:
    directories = [(settings.run_dir or Path()).resolve(), paths.get_data_directory(), paths.get_cache_directory()]
    existing = [next(path for path in (directory, *directory.parents) if path.exists()) for directory in directories]
    free_bytes, fullest = min((shutil.disk_usage(directory).free, directory) for directory in existing)
    if free_bytes < MIN_FREE_BYTES:
        raise InputError(f"only {free_bytes / 1e9:.1f} GB free at {fullest}; need {MIN_FREE_BYTES / 1e9:g} GB")
    return f"{free_bytes / 1e9:.0f} GB free"


def _check_mlflow(settings: Settings) -> str:
    mlflow = settings.mlflow
    return strip_credentials(resolve_tracking_uri(mlflow.tracking_uri)) if mlflow.enabled else "disabled"
