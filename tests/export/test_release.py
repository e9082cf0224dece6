"""`rsi export`, on runs whose rows are written directly."""

import json
import shutil
from dataclasses import replace

from skills_ref import validate

from data_splits.manifest import SplitManifest, collect_fingerprints
from rsi import api
from rsi.core.git import run_git
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import RunMetadata, RunMetadataRow, StrategyRow
from rsi.records.summary import RunSummary
from rsi.runs.run_inputs import read_inputs, read_strategy
from rsi.runs.split_assignment import SplitAssigner
from strategy_schema.frozen import Frozen
from strategy_schema.lineage_file import LINEAGE_FILE
from strategy_schema.markdown import MarkdownStrategy
from tests.support import sample_run
from tests.support.cli import run_rsi
from tests.support.generated_tasks import write_tasks

INITIAL_TEXT = "\ufeff# Acme\r\n\r\nUse tabs.\r\n\r\n## Tests\r\n\r\nWrite some."
LESSON_TEXT = f"\r\n\r\n## Lessons for writing tests\r\n\r\n- {sample_run.MARKUP}\r\n"
INITIAL, WINNER = MarkdownStrategy.parse(INITIAL_TEXT), MarkdownStrategy.parse(INITIAL_TEXT + LESSON_TEXT)
EMPTY_SPLIT = SplitManifest(seed=0, proposal=(), development=(), validation=())


def write_run(run_dir, initial=INITIAL, winner=WINNER, is_released=True, manifest=EMPTY_SPLIT):
    decision = api.decide([(api.Score(False), api.Score(is_released))] * 5)
    common = {"model": "simulated", "model_kind": "simulated", "objective": "joint_success", "initial": initial.digest}
    metadata = RunMetadata(name="sample", identity={}, settings={"seed": 0, "budget": {"usd": 5}}, **common)
    facts = {"run": metadata.model_dump(mode="json"), "winner": winner.digest, "gate": decision.model_dump(mode="json")}
    with LedgerWriter(run_dir) as ledger:
        ledger.add(*(RunMetadataRow(key=key, value=value) for key, value in facts.items()))
        ledger.add(*(StrategyRow(key=strategy.digest, strategy=strategy) for strategy in (initial, winner)))
    common |= {"simulated": True, "winner": winner.digest, "splits": manifest.sizes, "gate": facts["gate"]}
    counts = {"challengers": 1, "rollouts": 0, "spend": 0}
    changes = winner.describe_changes(initial)
    summary = RunSummary(
        run_dir=run_dir, finished=True, stopped_because="", changes=changes, notes=(), **counts, **common
    )
    (run_dir / "summary.json").write_text(summary.model_dump_json())
    manifest.save(run_dir / "splits.json")
    Frozen(
        strategy=winner if is_released else initial,
        prompts_digest="",
        terms={},
        shaped_by=collect_fingerprints(manifest.proposal, manifest.development),
        spent=collect_fingerprints(manifest.validation),
        **common,
    ).save(run_dir / "frozen.json")
    return run_dir


def export_sample_run(directory, **options):
    """Return the output directory and the JSON result."""
    output_directory = directory / "release"
    result = run_rsi("export", write_run(directory / "run", **options), "--out", output_directory, "--json")
    return output_directory, result.json


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_export_writes_the_released_text_a_valid_skill_and_a_patch(tmp_path):
    output_directory, release = export_sample_run(tmp_path)
    assert release.items() >= {"strategy_digest": WINNER.digest, "released": True, "simulated": True}.items()
    for name in ("AGENTS.md", "CLAUDE.md"):
        assert (output_directory / name).read_bytes() == WINNER.text.encode()
    assert validate(release["skill"]) == []

    (subdirectory := tmp_path / "repository" / "package").mkdir(parents=True)
    run_git(subdirectory.parent, "init")
    (subdirectory / "AGENTS.md").write_bytes(INITIAL_TEXT.encode())
    run_git(subdirectory, "apply", release["diff"])
    assert (subdirectory / "AGENTS.md").read_bytes() == WINNER.text.encode()

    readme = (output_directory / "README.md").read_text()
    assert "SIMULATED" in readme and "git apply" in readme and "harbor run" not in readme
    assert f"```text\nadd a lesson: {sample_run.MARKUP}\n```\n" in readme


def test_export_writes_the_initial_text_if_nothing_was_released(tmp_path):
    output_directory, release = export_sample_run(tmp_path, is_released=False)
    assert (output_directory / "AGENTS.md").read_bytes() == INITIAL_TEXT.encode()
    assert (release["released"], release["diff"]) == (False, None)
    readme = (output_directory / "README.md").read_text()
    assert "hold the initial text" in readme and "changes.diff" not in readme


def test_export_marks_built_in_lessons_as_untested_on_other_agents(tmp_path):
    output_directory, release = export_sample_run(tmp_path, initial=sample_run.INITIAL, winner=sample_run.WINNER)
    assert validate(release["skill"]) == []
    for name in ("AGENTS.md", "CLAUDE.md", "skills/writing-tests/SKILL.md"):
        text = (output_directory / name).read_text()
        assert sample_run.WINNER.lessons[0].do in text and "untested on other agents" in text and "SIMULATED" in text
    readme = (output_directory / "README.md").read_text()
    assert "harbor run" in readme and "git apply" not in readme


def test_export_keeps_the_front_matter_of_an_initial_skill(tmp_path):
    front_matter = "---\r\nname: acme-tests # ours\r\ndescription: 'Tests: how to'\r\nlicense: MIT\r\n---\r\n"
    initial, winner = (MarkdownStrategy.parse(front_matter + body, "SKILL.md") for body in ("Old\r\n", "New\r\n"))
    output_directory, release = export_sample_run(tmp_path, initial=initial, winner=winner)
    assert (output_directory / "skills/acme-tests/SKILL.md").read_bytes() == winner.text.encode()
    assert validate(release["skill"]) == []
    assert (output_directory / "AGENTS.md").read_bytes() == b"New\r\n"


def test_export_restores_missing_files_but_never_replaces_one(tmp_path):
    output_directory, _ = export_sample_run(tmp_path)
    command, exported = ("export", tmp_path / "run", "--out", output_directory), read_files(output_directory)
    (output_directory / "CLAUDE.md").unlink()
    for name in ("AGENTS.md", "README.md", "frozen.json", "skills/writing-tests/SKILL.md"):
        (path := output_directory / name).write_text("mine")
        before = read_files(output_directory)
        assert run_rsi(*command).status == 2
        assert read_files(output_directory) == before
        path.write_bytes(exported[path])
    assert run_rsi(*command).status == 0
    assert read_files(output_directory) == exported


def test_export_writes_nothing_into_a_repository(tmp_path, monkeypatch):
    (repository := tmp_path / "repository").mkdir()
    for name in ("AGENTS.md", "README.md"):
        (repository / name).write_text("mine")
    monkeypatch.chdir(repository)
    result = run_rsi("export", write_run(tmp_path / "run"), "--out", ".")
    assert result.status == 2 and "is not empty" in result.err
    assert {path.name: path.read_text() for path in repository.iterdir()} == {"AGENTS.md": "mine", "README.md": "mine"}


def test_preview_split_honours_the_lineage_of_edited_markdown(tmp_path, monkeypatch):
    monkeypatch.setenv("RSI_HOME", str(tmp_path / "empty-home"))
    task_file = write_tasks(tmp_path / "tasks.jsonl", 60)

    def preview_split(path, seed):
        overrides = [f"tasks={task_file}", "splits={proposal:20,development:5,validation:10}", f"seed={seed}"]
        settings = api.compose(api.Settings, [*overrides, "model=opus"])
        inputs = replace(read_inputs(settings, None, api.Watcher()), initial=read_strategy(str(path)))
        return SplitAssigner(settings, inputs, tmp_path / "later").preview_split()

    (unrelated_path := tmp_path / "AGENTS.md").write_text("Rewritten by hand.\n")
    first = preview_split(unrelated_path, seed=0)
    shaping, spent = {*first.proposal, *first.development}, set(first.validation)
    assert shaping & set(preview_split(unrelated_path, seed=1).validation)  # without a lineage file

    output_directory, _ = export_sample_run(tmp_path, manifest=first)
    for name in ("AGENTS.md", "CLAUDE.md", "skills/writing-tests/SKILL.md"):
        later = preview_split(shutil.copyfile(unrelated_path, output_directory / name), seed=1)
        assert len(later.validation) == 10 and not shaping & set(later.validation)
        assert not spent & {*later.proposal, *later.development, *later.validation}
    lineage_text = (output_directory / LINEAGE_FILE).read_text()
    assert json.loads(lineage_text)["format_version"] == 1
    for task in api.load_tasks(task_file).tasks:
        assert json.dumps(task.view.instruction)[1:40] not in lineage_text
