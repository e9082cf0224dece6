"""A finished run's strategy, with the evidence that a reader needs to check it."""

import filecmp
import json
import os
import shutil
import tempfile
from pathlib import Path

import jinja2

from rsi.core.errors import InputError
from rsi.core.files import write_atomically, write_text_atomically
from rsi.core.frozen_model import FrozenModel
from rsi.export.guidance import SKILL_FILE, format_code_block, format_patch, parse_skill_name, render_guidance
from rsi.records.ledger import read_ledger
from rsi.records.run_state import RunState
from rsi.records.schema import RolloutRow
from rsi.records.summary import FROZEN_FILE, SUMMARY_FILE, RunSummary
from rsi.reporting.html_report import write_report
from rsi.runs.split_assignment import SPLITS_FILE
from strategy_schema.lineage_file import LINEAGE_FILE, save_lineage_file
from strategy_schema.load import load_frozen
from strategy_schema.markdown import MarkdownStrategy

INSTRUCTIONS_FILES = ("AGENTS.md", "CLAUDE.md")
EVIDENCE_DIRECTORY = "evidence"
PATCH_FILE = "changes.diff"


class Release(FrozenModel):
    strategy: Path
    strategy_digest: str
    released: bool
    simulated: bool
    instructions: tuple[Path, ...]  # AGENTS.md and CLAUDE.md
    skill: Path  # a directory
    lineage: Path
    diff: Path | None  # None unless a Markdown strategy was released


def export_run(run_dir: Path, output_directory: Path) -> Release:
    """Write the release of `run_dir`. Raise InputError, with nothing written, if that would replace a file."""
    with tempfile.TemporaryDirectory(prefix="rsi-export-") as name:
        staging_directory = Path(name)
        with read_ledger(run_dir) as ledger:
            release = _stage_release(RunState(ledger), run_dir, staging_directory, output_directory)
        write_report(run_dir, staging_directory / EVIDENCE_DIRECTORY / "report.html")
        _copy_missing_files(staging_directory, output_directory)
    return release


def _stage_release(state: RunState, run_dir: Path, staging_directory: Path, output_directory: Path) -> Release:
    """Write the release to `staging_directory`, and return the paths that it will have in `output_directory`."""
    summary = state.summary  # None if the search has continued since
    is_comparison = bool(state.metadata.comparison)
    if not (summary and summary.finished):
        command = f"rsi {'compare' if is_comparison else 'search'} run_dir={run_dir}"
        raise InputError(f"{run_dir}: the run has not finished; `{command}` resumes a stopped run")
    frozen = load_frozen(run_dir / FROZEN_FILE)
    initial, strategy = state.get_strategy(summary.initial), frozen.strategy
    instructions, skill_text = render_guidance(strategy, summary.model_kind)
    skill_directory = f"skills/{parse_skill_name(skill_text)}"
    results = _format_gate_results(state, summary)
    files = dict.fromkeys(INSTRUCTIONS_FILES, instructions) | results
    files[f"{skill_directory}/{SKILL_FILE}"] = skill_text
    files[f"{EVIDENCE_DIRECTORY}/{SUMMARY_FILE}"] = summary.model_dump_json(indent=2, exclude={"run_dir"}) + "\n"
    if isinstance(initial, MarkdownStrategy) and isinstance(strategy, MarkdownStrategy) and initial != strategy:
        files[PATCH_FILE] = format_patch(initial, strategy)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rsi.export"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    files["README.md"] = templates.get_template("release.md").render(
        summary=summary,
        frozen=frozen,
        has_results=bool(results),
        has_patch=PATCH_FILE in files,
        is_comparison=is_comparison,
        is_markdown=isinstance(strategy, MarkdownStrategy),
        changes=format_code_block(summary.changes),
        skill_directory=skill_directory,
        lineage_file=LINEAGE_FILE,
    )
    for name, text in files.items():
        write_text_atomically(staging_directory / name, text)
    for directory in (staging_directory, staging_directory / skill_directory):
        save_lineage_file(directory, frozen)
    shutil.copyfile(run_dir / FROZEN_FILE, staging_directory / FROZEN_FILE)
    shutil.copyfile(run_dir / SPLITS_FILE, staging_directory / EVIDENCE_DIRECTORY / SPLITS_FILE)
    return Release(
        strategy=output_directory / FROZEN_FILE,
        strategy_digest=strategy.digest,
        released=summary.released,
        simulated=summary.simulated,
        instructions=tuple(output_directory / name for name in INSTRUCTIONS_FILES),
        skill=output_directory / skill_directory,
        lineage=output_directory / LINEAGE_FILE,
        diff=output_directory / PATCH_FILE if PATCH_FILE in files else None,
    )


def _copy_missing_files(staging_directory: Path, output_directory: Path) -> None:
    """Copy the release to `output_directory`, which must be absent, empty, or an unedited export of the same run."""
    staged_paths = sorted(staging_directory.rglob("*"), key=lambda path: path.name != FROZEN_FILE)
    targets = {path: output_directory / path.relative_to(staging_directory) for path in staged_paths}
    # FROZEN_FILE is copied first, so an interrupted export passes this check.
    if output_directory.is_dir() and any(output_directory.iterdir()) and not (output_directory / FROZEN_FILE).exists():
        raise InputError(f"{output_directory}: is not empty; choose a new directory")
    for path, target in targets.items():
        is_equal = target.is_dir() if path.is_dir() else target.is_file() and filecmp.cmp(path, target, shallow=False)
        if os.path.lexists(target) and not is_equal:
            raise InputError(f"{output_directory}: is not empty, and {target} differs; choose a new directory")
    for path, target in targets.items():
        if path.is_file() and not target.exists():
            with write_atomically(target) as temporary_path:
                shutil.copyfile(path, temporary_path)


def _format_gate_results(state: RunState, summary: RunSummary) -> dict[str, str]:
    """Return each arm's result file by its relative path, or none if the gate's test cannot be repeated."""
    if not summary.gate or summary.gate.p_value is None:
        return {}
    pairs = [pair for pair in state.gate_pairs if pair.task.task_id not in summary.gate.dropped]
    # A run that was restored from a copy has the register's decision, but not all of the gate's rollouts.
    if len(pairs) < summary.gate.pairs:
        return {}
    return {
        f"{EVIDENCE_DIRECTORY}/baseline.jsonl": "".join(_format_result(p.task.task_id, p.initial) for p in pairs),
        f"{EVIDENCE_DIRECTORY}/challenger.jsonl": "".join(_format_result(p.task.task_id, p.winner) for p in pairs),
    }


def _format_result(task_id: str, row: RolloutRow) -> str:
    fields: dict[str, object] = {"task_id": task_id, "success": row.success}
    if row.outcome:
        fields |= {"caught": row.outcome.caught_if_any, "reference_accepted": row.outcome.reference_accepted}
    return json.dumps(fields) + "\n"
