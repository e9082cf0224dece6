"""What release 0.1.0 stored opens whole in this release. tests/fixtures/README.md describes the files."""

import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from data_splits.manifest import SplitManifest, collect_fingerprints
from data_splits.register import ValidationRegister
from rsi import api
from rsi.cli.saved_overrides import compose_with_saved_overrides
from rsi.core import paths
from rsi.core.files import load_versioned_json
from rsi.models.budget import Budget
from rsi.models.settings import ModelSettings
from rsi.records.ledger import LedgerWriter, query, read_ledger
from rsi.records.run_state import RunState
from rsi.records.schema import ROW_TYPES, ChallengerRow, DevelopmentScoreRow, RolloutRow, StrategyRow, TaskRow
from rsi.runs.model_factory import open_model
from rsi.runs.resume import restore_inputs
from rsi.runs.run_inputs import create_split_item
from tests.support.cli import run_rsi
from tests.support.provider import KEY, LoopbackProvider

ARCHIVE = Path(__file__).with_name("fixtures") / "release-0.1.0.tar.xz"
RUN_NAMES = [f"{kind}-{phase}" for kind in ("simulated", "live") for phase in ("search", "gate", "finished")]
RELEASED_MODEL = "anthropic/claude-opus-4-6"


@pytest.fixture
def root(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    for path in (*tmp_path.glob("*/overrides.json"), *tmp_path.glob("register-*.json")):
        path.write_text(path.read_text().replace("{ROOT}", str(tmp_path)))
    return tmp_path


def install_run(root, name):
    """Put the run, and its register if it has one, where the register expects them."""
    kind, phase = name.split("-")
    if kind == "live":
        shutil.copy(root / f"register-{phase}.json", paths.get_data_directory() / "register.json")
    return (root / name).rename(root / "run")


def read_rows(run_dir):
    with read_ledger(run_dir) as ledger:
        return {kind: ledger.rows(kind) for kind in ROW_TYPES}


def read_spend(run_dir):
    with read_ledger(run_dir) as ledger:
        return ledger.get_total_charges()


@pytest.mark.parametrize("name", RUN_NAMES)
def test_readers_open_every_row_of_a_released_run(root, name):
    rows = read_rows(run_dir := root / name)
    assert all(row.key == row.strategy.digest for row in rows[StrategyRow])
    assert {row.key for row in rows[TaskRow]} <= {task.digest for task in api.load_tasks(root / "tasks.jsonl").tasks}
    assert query(run_dir, "SELECT segment, count(*) FROM rollouts GROUP BY ALL").rows == [(0, len(rows[RolloutRow]))]
    assert run_rsi("report", run_dir).status == 0
    assert f"rollouts {len(rows[RolloutRow])} " in (run_dir / "report.html").read_text()


@pytest.mark.parametrize("name", ["simulated-finished", "live-finished"])
def test_search_repeats_the_answer_of_a_finished_run_without_its_inputs_or_a_key(root, name):
    run_dir = install_run(root, name)
    files = {path: path.read_bytes() for path in run_dir.glob("*.json")}
    rows, expected = read_rows(run_dir), json.loads(files[run_dir / "summary.json"])
    (root / "tasks.jsonl").unlink()
    (root / "lean.yaml").unlink()
    summary = run_rsi("search", f"run_dir={run_dir}", "--json").json
    assert summary.pop("gate").items() >= expected.pop("gate").items()
    assert summary.items() >= (expected | {"run_dir": str(run_dir)}).items()
    assert (read_rows(run_dir), {path: path.read_bytes() for path in files}) == (rows, files)
    with duckdb.connect(run_dir / "ledger.duckdb", read_only=True) as db:
        assert db.execute("SELECT count(*) FROM rollouts WHERE segment = 0").fetchone() == (summary["rollouts"],)

    assert run_rsi("export", run_dir, "--out", root / "release").status == 0
    frozen = api.load_frozen(root / "release" / "frozen.json")
    assert frozen.strategy.digest == json.loads(files[run_dir / "frozen.json"])["digest"]


def test_search_accepts_the_original_command_although_aliases_and_defaults_have_changed(root):
    run_dir = install_run(root, "live-finished")
    saved = json.loads((run_dir / "overrides.json").read_text())["overrides"]
    overrides = [*(f"{key}={value}" for key, value in saved.items()), f"run_dir={run_dir}"]
    assert run_rsi("search", *overrides, "--json").json["model"] == RELEASED_MODEL
    assert api.run_search(api.compose(api.Settings, overrides)).model == RELEASED_MODEL
    assert "model.name (the run has" in run_rsi("search", *overrides, "model=haiku").err


def test_search_refuses_to_complete_a_gate_with_another_agent(root, isolated, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    rows = read_rows(run_dir := install_run(root, "live-finished"))
    result = run_rsi("search", f"run_dir={run_dir}", "gate.complete=true")
    assert (result.status, "The recorded decision stands" in result.err, read_rows(run_dir)) == (2, True, rows)


def test_plan_excludes_the_tasks_that_a_released_run_spent(root):
    run_dir = install_run(root, "live-finished")
    validation = SplitManifest.load(run_dir / "splits.json").validation
    spent = ValidationRegister(paths.get_data_directory() / "register.json").get_spent_fingerprints()
    assert spent == collect_fingerprints(validation)
    tasks = api.load_tasks(root / "tasks.jsonl").tasks
    assert {task.id for task in tasks if spent & set(create_split_item(task).fingerprints)} == {
        member.name for member in validation
    }
    sizes = "splits={proposal:48,development:1,validation:12}"
    plan = run_rsi(
        "plan", "model=opus", f"tasks={root / 'tasks.jsonl'}", sizes, "plan.allow_low_power=true", "--json"
    ).json
    assert sum(plan["splits"].values()) == len(tasks) - len(validation)


def test_compose_with_saved_overrides_returns_the_stored_settings(root):
    settings, _ = compose_with_saved_overrides([f"run_dir={root / 'live-search'}", "budget.usd=150"])
    assert (settings.model.name, settings.proposer_model.name) == (RELEASED_MODEL, RELEASED_MODEL)
    assert (settings.objective, settings.terms.allowance) == ("reference_acceptance", 300_000)
    assert (settings.splits.validation, settings.budget.usd) == (12, 150)


def test_search_continues_from_the_recorded_incumbent(root, isolated):
    before, spend = read_rows(run_dir := root / "simulated-search"), read_spend(root / "simulated-search")
    split = (run_dir / "splits.json").read_bytes()
    incumbent = before[ChallengerRow][-1].strategy
    result = run_rsi("search", f"run_dir={run_dir}", "--json")
    note = f"continues from its recorded incumbent, {incumbent[:12]}"
    assert note in result.err
    assert note in result.json["notes"][-1]
    after = read_rows(run_dir)
    assert all(after[kind][: len(rows)] == rows for kind, rows in before.items())
    [challenger] = after[ChallengerRow][2:]
    assert (challenger.number, challenger.parent) == (3, incumbent)
    new_rollouts = after[RolloutRow][len(before[RolloutRow]) :]
    assert (new_rollouts[0].strategy, {row.segment for row in new_rollouts}) == (incumbent, {1})
    assert result.json["spend"] > spend + sum(row.usd for row in new_rollouts) - 1e-9
    assert (result.json["gate"] is not None, (run_dir / "splits.json").read_bytes()) == (True, split)


def test_search_gives_a_continued_run_only_the_rest_of_its_budget(root, isolated, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    spend, calls = read_spend(run_dir := install_run(root, "live-search")), []

    def record_call(incumbent, proposal, development, evaluator, proposer, settings, *, budget, **_):
        calls.append((settings.challengers, budget))
        raise KeyboardInterrupt

    monkeypatch.setattr("rsi.runs.search_run.search", record_call)
    first, second = (run_rsi("search", f"run_dir={run_dir}") for _ in range(2))
    assert calls == [(2, pytest.approx(100 - spend))] * 2
    assert "terms.allowance is now" in first.err
    assert "could not be replayed" not in second.err


def test_search_repeats_an_interrupted_gate_and_counts_only_the_new_pairs(root, isolated, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    before = read_rows(run_dir := install_run(root, "live-gate"))
    winner = api.load_frozen(run_dir / "winner.json").winner
    model = open_model(
        ModelSettings(), Budget(None), tasks=api.load_tasks(root / "tasks.jsonl").tasks, sandbox=isolated
    )
    with LoopbackProvider(model) as provider:
        result = run_rsi(
            "search", f"run_dir={run_dir}", f"model.api_base={provider.url}", "gate.complete=true", "--json"
        )
    assert (result.json["winner"], result.json["gate"]["pairs"]) == (winner, 12)
    assert "The gate runs again" in result.err
    assert {request.body["model"] for request in provider.requests} == {RELEASED_MODEL.removeprefix("anthropic/")}
    after = read_rows(run_dir)[RolloutRow]
    assert (after[:-24], {(row.purpose, row.segment) for row in after[-24:]}) == (before[RolloutRow], {("gate", 1)})
    with read_ledger(run_dir) as ledger:
        assert [pair.initial.segment + pair.winner.segment for pair in RunState(ledger).gate_pairs] == [2] * 12
    assert run_rsi("export", run_dir, "--out", root / "release").status == 0
    assert len((root / "release/evidence/baseline.jsonl").read_text().splitlines()) == 12


def test_restore_inputs_finds_builtin_tasks_that_an_earlier_release_mined(root, monkeypatch):
    monkeypatch.setenv("RSI_CACHE", str(root / "cache"))
    tasks = api.load_tasks(root / "tasks.jsonl").tasks
    (path := root / "cache/builtin/demo-0123456789ab.json").parent.mkdir(parents=True)
    path.write_text(json.dumps([task.model_dump(mode="json") for task in tasks]))
    settings, _ = compose_with_saved_overrides([f"run_dir={root / 'simulated-search'}", "tasks.source=demo"])
    with read_ledger(root / "simulated-search") as ledger:
        inputs = restore_inputs(settings, RunState(ledger), None, api.Watcher())
    assert list(inputs.tasks.values()) == tasks


@pytest.mark.parametrize(
    ("directory", "expected_digest"),
    [
        ("mined", "a3be50cc2b416f99977d578da870d31d9df830248a0ffc7ee40ec985a7b48926"),
        ("panels", "cb45ba832160602e1571a3042ee5a39c907f436d5cbf01f7b621dad052e65f63"),
    ],
)
def test_load_tasks_keeps_the_digest_of_a_released_directory(root, isolated, directory, expected_digest):
    [task] = api.load_tasks(root / directory).tasks
    assert (task.digest, len(task.invalid)) == (expected_digest, 5)
    assert run_rsi("check", root / directory, "sandbox=bubblewrap", "--json").json["usable"] == 1


@pytest.mark.parametrize("size", [0, 100, 4096, 100_000])
@pytest.mark.parametrize("has_duckdb", [True, False])
def test_search_refuses_a_truncated_journal_and_changes_nothing(root, size, has_duckdb):
    os.truncate((run_dir := root / "simulated-finished") / "journal.sqlite", size)
    if not has_duckdb:
        (run_dir / "ledger.duckdb").unlink()
    files = {path: path.read_bytes() for path in run_dir.iterdir()}
    result = run_rsi("search", f"run_dir={run_dir}")
    assert (result.status, "journal.sqlite" in result.err) == (2, True)
    assert {path: path.read_bytes() for path in files} == files


def test_search_refuses_a_journal_that_is_older_than_the_duckdb_file(root):
    shutil.copy(root / "simulated-search/journal.sqlite", run_dir := root / "simulated-finished")
    result = run_rsi("search", f"run_dir={run_dir}")
    assert (result.status, "has fewer" in result.err) == (2, True)


def test_readers_and_the_writer_add_a_table_that_the_ledger_lacks(root):
    with closing(sqlite3.connect((run_dir := root / "simulated-finished") / "journal.sqlite")) as db:
        db.execute("DROP TABLE tracking")
    with duckdb.connect(run_dir / "ledger.duckdb") as db:
        db.execute("DROP TABLE tracking")
    assert query(run_dir, "SELECT count(*) FROM tracking").rows == [(0,)]
    with LedgerWriter(run_dir) as ledger:
        ledger.add(DevelopmentScoreRow(key="new", strategy="digest", successes=1, tasks=2, spend=0))
    with duckdb.connect(run_dir / "ledger.duckdb", read_only=True) as db:
        assert db.execute("SELECT key FROM tracking").fetchall() == [("new",)]


def test_load_versioned_applies_each_migration_in_order(root):
    def append_version_to_seed(stored):
        return stored | {"seed": 10 * stored["seed"] + stored["format_version"]}

    path = root / "live-finished/splits.json"
    manifest = load_versioned_json(path, SplitManifest, 4, {1: append_version_to_seed, 3: append_version_to_seed})
    assert (manifest.format_version, manifest.seed) == (4, 13)


@pytest.mark.parametrize("name", ["frozen.json", "journal.sqlite", "journal.sqlite-wal", "link.html", "."])
@pytest.mark.parametrize("command", ["report", "export", "convert"])
def test_out_never_overwrites_a_file_of_a_run(root, command, name):
    ((run_dir := root / "simulated-finished") / "link.html").symlink_to("splits.json")
    files = {path: path.read_bytes() for path in run_dir.iterdir()}
    source = [root / "tasks.jsonl", "--to", "harbor"] if command == "convert" else [run_dir]
    assert run_rsi(command, *source, "--out", run_dir / name).status == 2
    assert {path: path.read_bytes() for path in run_dir.iterdir()} == files
