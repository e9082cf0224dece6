"""The settings and inputs of a run that has begun. They come from its ledger, not from the current defaults."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from data_splits.manifest import SplitManifest
from rsi.core import paths
from rsi.core.errors import InputError
from rsi.core.files import format_validation_error
from rsi.core.frozen_model import FrozenModel
from rsi.models.settings import ModelSettings
from rsi.records.ledger import LedgerWriter
from rsi.records.reader import JOURNAL_FILE, LedgerReader
from rsi.records.run_directory import load_overrides
from rsi.records.run_state import RunState, read_prefixed_facts, read_run_metadata
from rsi.records.schema import FactKey, RunMetadata, RunMetadataRow, TaskRow
from rsi.runs.agent_factory import create_agent
from rsi.runs.agent_settings import AgentSettings
from rsi.runs.progress import Watcher
from rsi.runs.run_inputs import BUILTIN_SOURCES, RunInputs, create_split_item, read_agent_strategy, read_inputs
from rsi.runs.settings import Settings
from rsi.runs.split_assignment import SPLITS_FILE
from rsi.sandbox.protocol import ResolvingSandbox
from rsi.tasks.load import load_tasks
from rsi.tasks.task import Task

type SettingValues = dict[str, Any]  # JSON values by dotted name, such as "terms.pairs"

# These settings, and those below them, cannot change once a run has begun.
FIXED_SETTINGS = (
    *("model.name", "model.temperature", "model.thinking", "model.context_tokens", "model.effect"),
    *("proposer.model", "proposer.thinking", "proposer.context_tokens"),
    *("sandbox.memory_mb", "sandbox.disk_mb", "sandbox.processes", "tasks.suite_seconds"),
    *("agent.name", "objective", "seed", "terms", "splits", "search", "gate"),
)
CHANGEABLE_SETTINGS = ("search.challengers", "search.width", "gate.complete")
# These belong to one invocation or one machine, so their stored values are not used.
TRANSIENT_SETTINGS = ("run_dir", "gate.complete", "plan.pilot", "mlflow.tracking_uri", "sandbox.workers")


class Invocation(FrozenModel):
    """The settings that decide whether a finished run has more to do, and the agent file that the run last used."""

    budget_usd: float | None
    challengers: int | None
    tasks: str
    initial: str
    agent: AgentSettings = AgentSettings()

    @classmethod
    def from_settings(cls, settings: Settings) -> Invocation:
        return cls(
            budget_usd=settings.budget.usd,
            challengers=settings.search.challengers,
            tasks=settings.tasks.source,
            initial=settings.initial,
            agent=settings.agent,
        )

    def has_higher_limits(self, previous: Invocation) -> bool:
        limits = ((self.budget_usd, previous.budget_usd), (self.challengers, previous.challengers))
        return any(new != old and (new is None or old is None or new > old) for new, old in limits)


def load_run_metadata(run_dir: Path | None) -> RunMetadata | None:
    """Return the metadata of the run in `run_dir`, with its most recent agent file, or None if none has begun."""
    if run_dir is None or not (run_dir / JOURNAL_FILE).is_file():
        return None
    with LedgerReader(run_dir, allow_empty=True) as ledger:
        metadata = read_run_metadata(ledger)
        if not (metadata and (invocation := _read_last_invocation(ledger))):
            return metadata
    agent = invocation.agent.model_dump(mode="json")
    return metadata.model_copy(update={"settings": metadata.settings | {"agent": agent}})


def _read_last_invocation(ledger: LedgerReader) -> Invocation | None:
    invocations = list(read_prefixed_facts(ledger, FactKey.INVOCATION_PREFIX).values())
    return Invocation.model_validate(invocations[-1]) if invocations else None


def has_dotted_prefix(name: str, prefixes: Sequence[str]) -> bool:
    return any(name == prefix or name.startswith(f"{prefix}.") for prefix in prefixes)


def is_fixed(name: str) -> bool:
    return has_dotted_prefix(name, FIXED_SETTINGS) and name not in CHANGEABLE_SETTINGS


def flatten_settings(values: Mapping[str, Any]) -> SettingValues:
    """Give each field of a section its dotted name. A mapping such as `splits.quotas` stays one value."""
    flat: SettingValues = {}
    for name, value in values.items():
        flat |= {f"{name}.{key}": inner for key, inner in value.items()} if isinstance(value, dict) else {name: value}
    return flat


def restore_settings(metadata: RunMetadata, requested: SettingValues) -> Settings:
    """Return the stored settings with the values of `requested` that may change."""
    stored = {
        name: value for name, value in flatten_settings(metadata.settings).items() if name not in TRANSIENT_SETTINGS
    }
    # A stored default that means nothing to this kind of model would be refused once the default changes.
    for name in ModelSettings.model_validate(metadata.settings["model"]).inapplicable_settings:
        del stored[f"model.{name}"]
    changeable = {name: value for name, value in requested.items() if not is_fixed(name)}
    nested: dict[str, Any] = {}
    for name, value in (stored | changeable | {"objective": metadata.objective}).items():
        section, _, key = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[key] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise InputError(f"bad setting: {format_validation_error(error)}") from error


def list_conflicts(metadata: RunMetadata, requested: SettingValues) -> list[str]:
    """Describe each fixed setting whose value in `requested` is not the run's."""
    settings = restore_settings(metadata, {})
    if settings.agent.is_builtin:  # no other agent has stored terms below its minimum
        settings = settings.model_copy(update={"terms": create_agent(settings).upgrade_terms(settings.terms)})
    resolved = flatten_settings(settings.model_dump(mode="json"))
    stored = resolved | flatten_settings(metadata.settings)
    return [
        f"{name} (the run has {stored[name]})"
        for name, value in requested.items()
        if is_fixed(name) and value not in (stored[name], resolved[name])
    ]


def load_invocation(ledger: LedgerReader, metadata: RunMetadata) -> Invocation:
    """Return the most recent invocation."""
    if invocation := _read_last_invocation(ledger):
        return invocation
    # Ledger format 1 has the first invocation only, and overrides.json has what changed afterwards.
    values = Invocation.from_settings(restore_settings(metadata, {})).model_dump()
    fields = {"budget.usd": "budget_usd", "search.challengers": "challengers", "tasks.source": "tasks"}
    for name, text in load_overrides(ledger.run_dir).items():
        if (field := fields.get(name, name)) in values:
            values[field] = None if text == "null" else text
    return Invocation.model_validate(values)


def save_invocation(ledger: LedgerWriter, settings: Settings) -> None:
    value = Invocation.from_settings(settings).model_dump(mode="json")
    ledger.add(RunMetadataRow(key=f"{FactKey.INVOCATION_PREFIX}{ledger.count(RunMetadataRow)}", value=value))


def load_split(ledger: LedgerReader) -> SplitManifest:
    """Return the run's split. Raises InputError if it differs from the ledger's."""
    manifest = SplitManifest.load(ledger.run_dir / SPLITS_FILE)
    roles = sorted((member.task, role) for role in manifest.sizes for member in getattr(manifest, role))
    if sorted((row.key, row.role) for row in ledger.scan(TaskRow)) != roles:
        refuse_changes([SPLITS_FILE], ledger.run_dir)
    return manifest


def restore_inputs(settings: Settings, state: RunState, sandbox: ResolvingSandbox, watcher: Watcher) -> RunInputs:
    """Return inputs that have every task of the run, and its initial strategy. Raises InputError otherwise."""
    task_ids = {row.key: row.task_id for row in state.ledger.scan(TaskRow)}
    for tasks in _load_cached_tasks(settings):
        if task_ids.keys() <= tasks.keys() and settings.objective != "auto":
            items = [create_split_item(task) for task in tasks.values()]
            inputs = RunInputs(
                tasks, items, settings.objective, read_agent_strategy(settings.initial, settings.agent), ()
            )
            break
    else:
        inputs = read_inputs(settings, sandbox, watcher)
    changes = ["the initial strategy"] if inputs.initial.strategy.digest != state.metadata.initial else []
    if missing := [task_id for key, task_id in task_ids.items() if key not in inputs.tasks]:
        changes.append(f"the content of {len(missing)} of its tasks, such as {missing[0]}")
    refuse_changes(changes, state.ledger.run_dir)
    return inputs


def refuse_changes(changes: Sequence[str], run_dir: Path) -> None:
    if changes:
        raise InputError(
            f"{run_dir}: cannot resume, because this has changed: {'; '.join(changes)}. "
            "Restore it, or start a new search in another run_dir"
        )


def _load_cached_tasks(settings: Settings) -> Iterator[dict[str, Task]]:
    """Yield each cached version of the built-in tasks, by digest. Another release or interpreter mines other ones."""
    source = settings.tasks.source
    for path in (paths.get_cache_directory() / "builtin").glob(f"{source}-*") if source in BUILTIN_SOURCES else ():
        if path.suffix == ".json":
            tasks = TypeAdapter(list[Task]).validate_json(path.read_bytes())
        else:
            tasks = load_tasks(path).tasks if any(path.glob(".*.done")) else []
        limited = [task.with_suite_seconds(settings.tasks.suite_seconds) for task in tasks]
        yield {task.digest: task for task in limited}
