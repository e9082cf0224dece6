"""Implements `rsi panel`: writes tasks with their panels as a Harbor dataset."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, JsonValue, RootModel

from rsi.core.errors import EnvironmentSetupError, InputError
from rsi.core.files import check_format_version
from rsi.core.frozen_model import FrozenModel
from rsi.core.threads import ProgressCallback, map_in_threads
from rsi.mining.panel.builder import build_panel, compute_inputs_digest
from rsi.mining.panel.manifest import FORMAT_VERSION, PROVENANCE_KEY, PanelBuildManifest, PanelSettings
from rsi.models.protocol import Model
from rsi.sandbox.protocol import Sandbox
from rsi.tasks.formats.file_reading import read_model
from rsi.tasks.formats.harbor_schema import PROVENANCE_FILE
from rsi.tasks.formats.harbor_writer import write_task
from rsi.tasks.load import load_tasks
from rsi.tasks.task import Task, UnsupportedTaskError
from rsi.tasks.task_ids import get_docker_name

REPLY_DIRECTORY = ".replies"


class PanelReport(FrozenModel):
    tasks: int
    complete: int
    partial: int
    reused: int  # of those, how many an earlier run had finished
    shortfalls: dict[str, int]  # why panels are partial; one may have several reasons
    skipped: dict[str, str]  # tasks that got no panel and were not written, with the reason


def build_panels(
    tasks: Sequence[Task],
    out: Path,
    sandbox: Sandbox,
    settings: PanelSettings | None = None,
    models: Mapping[str, Model] | Sequence[Model] = (),
    progress: ProgressCallback | None = None,
) -> PanelReport:
    """Write each task to `out` as soon as its panel is built. A key of `models` is the origin of its programs."""
    settings = settings or PanelSettings()
    if not isinstance(models, Mapping):
        models = {f"{model.kind}-{model.identity[:12]}": model for model in models}
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is not a directory")
    old_manifests = {task.id: _read_manifest(out / get_docker_name(task.id)) for task in tasks}

    def build_and_write(task: Task) -> PanelBuildManifest | str:
        """Build or reuse the panel of `task`; return its manifest, or the reason that it is unsupported."""
        target, manifest = out / get_docker_name(task.id), old_manifests[task.id]
        if manifest and _is_reusable(target, manifest, compute_inputs_digest(task, settings, models)):
            return manifest
        try:
            task, manifest = build_panel(task, sandbox, settings, models, replies=out / REPLY_DIRECTORY)
            write_task(task, target)
        except (UnsupportedTaskError, EnvironmentSetupError) as reason:
            return str(reason)
        return manifest

    outcomes = map_in_threads(build_and_write, tasks, sandbox.workers, progress, paid=bool(models))
    results = dict(zip(old_manifests, outcomes, strict=True))
    manifests = [result for result in results.values() if isinstance(result, PanelBuildManifest)]
    return PanelReport(
        tasks=len(tasks),
        complete=sum(manifest.status == "complete" for manifest in manifests),
        partial=sum(manifest.status == "partial" for manifest in manifests),
        reused=sum(results[name] is manifest for name, manifest in old_manifests.items()),
        shortfalls=dict(Counter(reason for manifest in manifests for reason in manifest.shortfalls)),
        skipped={name: result for name, result in results.items() if isinstance(result, str)},
    )


def _read_manifest(target: Path) -> PanelBuildManifest | None:
    """Return the manifest in `target`, if it exists. Reject any other directory: writing would delete its files."""
    if not target.exists():
        return None
    has_provenance = (target / PROVENANCE_FILE).is_file()
    provenance = read_model(target, PROVENANCE_FILE, RootModel[dict[str, JsonValue]]).root if has_provenance else {}
    if not isinstance(manifest := provenance.get(PROVENANCE_KEY), dict):
        raise InputError(f"{target}: exists and was not written by `rsi panel`; choose another --out")
    check_format_version(target / PROVENANCE_FILE, manifest.get("format_version"), FORMAT_VERSION)
    return read_model(target, PROVENANCE_FILE, _Provenance).panel


class _Provenance(BaseModel):
    panel: PanelBuildManifest


def _is_reusable(target: Path, manifest: PanelBuildManifest, inputs_digest: str) -> bool:
    if manifest.inputs_digest != inputs_digest or manifest.missing_sample_count:
        return False
    try:
        return [task.digest for task in load_tasks(target).tasks] == [manifest.task_digest]
    except InputError:
        return False
