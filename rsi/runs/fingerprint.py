"""A run's fingerprint (the content digests and version numbers that a replay depends on) and its segments."""

import sys
import uuid
from collections.abc import Sequence

from pydantic import JsonValue

from data_splits.manifest import SplitManifest
from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import Model
from rsi.proposer import compute_proposer_prompts_digest
from rsi.records.caches import sum_recorded_usage
from rsi.records.ledger import LedgerWriter
from rsi.records.run_state import RunState
from rsi.records.schema import (
    Comparison,
    FactKey,
    RolloutRow,
    RunMetadata,
    RunMetadataRow,
    Segment,
    StrategyRow,
    TaskRow,
)
from rsi.runs.agent_factory import create_agent
from rsi.runs.resume import refuse_changes
from rsi.runs.run_inputs import RunInputs
from rsi.runs.settings import Settings
from rsi.sandbox.protocol import Sandbox

# Increment it when the search would make other choices from the same results, or send other text to the proposer.
SEARCH_VERSION = 2
SCORING_VERSION = 2  # increment it when the same suite would get another outcome

# The keys are stored in ledgers and never change. The descriptions are only for messages.
AGENT_KEYS = {
    "agent_version": "the agent's version",
    "agent_prompts": "the agent's prompts or file",
    "scoring_version": "the scoring",
    "model": "the model's identity",
    "sandbox": "the sandbox's interpreter, packages or images",
    "terms": "terms.allowance",
}
SEARCH_KEYS = {
    "search_version": "the search algorithm",
    "proposer_prompts": "the proposer's prompts",
    "proposer_model": "the proposer model's identity",
    "python": "the Python version",
}


def compute_run_fingerprint(
    settings: Settings, inputs: RunInputs, manifest: SplitManifest, models: tuple[Model, Model], sandbox: Sandbox
) -> dict[str, str]:
    """Return the values of AGENT_KEYS and SEARCH_KEYS. `models` are the agent's and the proposer's."""
    environments = [inputs.tasks[member.task].view.environment for member in manifest.validation]
    return {
        **create_agent(settings).fingerprint,
        "scoring_version": str(SCORING_VERSION),
        "model": models[0].identity,
        "sandbox": compute_digest(sorted(set(map(sandbox.prepare, environments)))),
        "terms": settings.terms.digest,
        "search_version": str(SEARCH_VERSION),
        "proposer_prompts": compute_proposer_prompts_digest(inputs.initial.strategy),
        "proposer_model": models[1].identity,
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",  # `random` may differ between versions
    }


def list_changes(state: RunState, identity: dict[str, str]) -> list[str]:
    """Describe the differences that prevent a replay. Once the winner is frozen, only those of the agent do."""
    keys = AGENT_KEYS if state.winner else AGENT_KEYS | SEARCH_KEYS
    recorded = state.segments[-1].identity
    if "agent_version" not in recorded:  # ledger format 1
        return ["the release of rsi"]
    return [description for key, description in keys.items() if recorded.get(key) != identity[key]]


def start_segment(
    ledger: LedgerWriter, settings: Settings, identity: dict[str, str], changes: Sequence[str]
) -> Segment:
    """Record that the run continues from its incumbent, and that no earlier rollout counts from here on."""
    state = RunState(ledger)
    accepted = [row.strategy for row in state.challengers if row.fate == "kept" and row.strategy]
    incumbent = state.winner or (accepted[-1] if accepted else state.metadata.initial)
    numbers = [row.number for row in state.challengers] + [row.challenger or 0 for row in ledger.scan(RolloutRow)]
    if state.winner:
        action = "The gate runs again from its start, on the same tasks and winner; earlier pairs are not counted."
    else:
        action = f"The search continues from its recorded incumbent, {incumbent[:12]}, and measures it again."
    previous = state.segments[-1]
    if previous.terms != settings.terms:
        action += (
            f" terms.allowance is now {settings.terms.allowance:,},"
            f" because {previous.terms.allowance:,} is below the engine's minimum."
        )
    segment = Segment(
        number=previous.number + 1,
        identity=identity,
        terms=settings.terms,
        incumbent=incumbent,
        challenger_offset=max(numbers, default=0),
        challenger_count=len(state.challengers),
        spend=ledger.get_total_charges(),
        usage_usd=sum_recorded_usage(ledger),
        note=f"The run could not be replayed, because this has changed: {'; '.join(changes)}. {action}",
    )
    ledger.add(RunMetadataRow(key=f"{FactKey.SEGMENT_PREFIX}{segment.number}", value=segment.model_dump(mode="json")))
    return segment


def get_run_id(ledger: LedgerWriter) -> str:
    """Return the run's key in the register, creating it on first use."""
    return str(_set_default_fact(ledger, FactKey.RUN_ID, uuid.uuid4().hex))


def record_new_run(
    settings: Settings,
    inputs: RunInputs,
    manifest: SplitManifest,
    ledger: LedgerWriter,
    identity: dict[str, str],
    comparison: Comparison | None = None,
) -> None:
    """Record a new run. Until then nothing has been spent, and any setting may change."""
    roles = {member.task: role for role in manifest.sizes for member in getattr(manifest, role)}
    metadata = RunMetadata(
        name=settings.name,
        agent=settings.agent.name,
        model=settings.model.name,
        model_kind=settings.model.kind,
        proposer_model=settings.proposer_model.name if settings.proposer_model.name != settings.model.name else None,
        objective=inputs.objective,
        initial=inputs.initial.strategy.digest,
        identity=identity,
        comparison=comparison,
        settings=settings.model_dump(mode="json", exclude={"mlflow": {"tracking_uri"}}),  # it may hold a password
        notes=(*inputs.notes, *manifest.notes),
    )
    tasks = [
        {
            "key": key,
            "task_id": task.id,
            "role": roles[key],
            "source": task.source,
            "language": task.view.language,
            "instruction": task.view.instruction,
        }
        for key, task in inputs.tasks.items()
        if key in roles
    ]
    initial = StrategyRow(key=metadata.initial, strategy=inputs.initial.strategy)
    ledger.add(
        *map(TaskRow.model_validate, tasks),
        initial,
        RunMetadataRow(key=FactKey.RUN, value=metadata.model_dump(mode="json")),
    )


def restore_search_width(settings: Settings, ledger: LedgerWriter) -> Settings:
    """Return `settings` with the run's first `search.width`, on which the loop's decisions depend."""
    search = settings.search
    requested = search.width if "width" in search.model_fields_set else settings.executor.parallel
    search = search.model_copy(update={"width": _set_default_fact(ledger, FactKey.WIDTH, requested)})
    # Concurrent challengers affect each other, so another number of them would change recorded results.
    count = search.challengers
    if search.max_active_challengers > 1 and _set_default_fact(ledger, FactKey.CHALLENGERS, count) != count:
        refuse_changes(["search.challengers"], ledger.run_dir)
    return settings.model_copy(update={"search": search})


def _set_default_fact(ledger: LedgerWriter, key: str, value: JsonValue) -> JsonValue:
    """Record `value` under `key` unless that fact exists, and return the recorded value."""
    ledger.add(fact := RunMetadataRow(key=key, value=value))
    return (ledger.get(RunMetadataRow, key) or fact).value
