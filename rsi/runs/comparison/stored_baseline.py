"""Reads the baseline's rollouts from an earlier regression check, so that a new check does not pay for them again."""

from pathlib import Path

from data_splits.manifest import SplitManifest
from rsi.records.reader import LedgerReader
from rsi.records.schema import LedgerRow, MessageRow, RolloutRow, RunMetadata, StageRow, TranscriptRow
from rsi.runs.fingerprint import AGENT_KEYS
from rsi.runs.resume import flatten_settings, has_dotted_prefix, list_conflicts, load_run_metadata
from rsi.runs.run_inputs import RunInputs
from rsi.runs.settings import Settings

ROLLOUT_SETTINGS = ("model", "sandbox", "terms", "seed")  # the sections whose fixed settings affect a rollout


def read_stored_baseline(
    source_directory: Path, settings: Settings, inputs: RunInputs, manifest: SplitManifest, fingerprint: dict[str, str]
) -> tuple[list[LedgerRow], str]:
    """Return the rows to copy from the run in `source_directory`, and a note. Unequal terms give no rows."""
    metadata = load_run_metadata(source_directory)
    differences = _list_differences(metadata, settings, inputs, fingerprint) if metadata else ["it holds no run"]
    if differences:
        return [], f"The baseline in {source_directory} is not reused: {'; '.join(differences)}."
    tasks = {member.task for member in manifest.validation}
    with LedgerReader(source_directory) as source:
        stored = source.scan(RolloutRow, strategy=inputs.initial.strategy.digest, draw=0, segment=0)
        rollouts = [row.model_copy(update={"usd": 0.0}) for row in stored if row.task in tasks and row.synthesis]
        stage_keys = [stage.key for row in rollouts if row.synthesis for stage in row.synthesis.stages]
        stages = _read_rows(source, StageRow, stage_keys)
        transcripts = _read_rows(source, TranscriptRow, stage_keys)
        messages = _read_rows(source, MessageRow, [key for transcript in transcripts for key in transcript.messages])
    note = f"{len(rollouts)} rollouts of the baseline are reused from {source_directory}."
    return [*messages, *transcripts, *stages, *rollouts], note


def _read_rows[R: LedgerRow](ledger: LedgerReader, row_type: type[R], keys: list[str]) -> list[R]:
    return [row for key in dict.fromkeys(keys) if (row := ledger.get(row_type, key))]


def _list_differences(
    metadata: RunMetadata, settings: Settings, inputs: RunInputs, fingerprint: dict[str, str]
) -> list[str]:
    if not (metadata.comparison and metadata.comparison.mode == "regression"):
        return ["it is not a run of --fail-if-worse"]
    values = flatten_settings(settings.model_dump(mode="json"))
    requested = {name: value for name, value in values.items() if has_dotted_prefix(name, ROLLOUT_SETTINGS)}
    changes = [text for key, text in AGENT_KEYS.items() if metadata.identity.get(key) != fingerprint.get(key)]
    changes += ["the baseline"] * (metadata.initial != inputs.initial.strategy.digest)
    changes += ["the objective"] * (metadata.objective != inputs.objective)
    return [f"{change} differs" for change in (*changes, *list_conflicts(metadata, requested))]
