"""Whole searches with the simulated model, through the command line."""

import json
import shutil

import pytest

from experiments import reuse
from rsi.core import paths
from rsi.records.ledger import LedgerWriter, read_ledger
from rsi.records.schema import ProposalRow, RolloutRow, TaskRow
from strategy_schema.load import load_frozen, load_strategy
from tests.support.cli import run_rsi
from tests.support.generated_tasks import write_tasks


def read_summary(run_dir):
    return json.loads((run_dir / "summary.json").read_text())


def test_search_releases_a_winner_marked_as_simulated(finished_run):
    summary, frozen = read_summary(finished_run), load_frozen(finished_run / "frozen.json")
    assert summary["gate"]["released"]
    assert summary["gate"]["p_value"] <= 0.05
    assert summary["winner"] == frozen.strategy.digest != summary["initial"]
    assert (summary["simulated"], frozen.simulated, frozen.gate) == (True, True, summary["gate"])
    assert load_frozen(finished_run / "winner.json").gate is None
    result = run_rsi("search", f"run_dir={finished_run}")
    assert "Released" in result.out
    assert "SIMULATED" in result.out
    assert read_summary(finished_run) | {"run_dir": None} == summary | {
        "run_dir": None
    }  # nothing ran or was paid again
    assert not (paths.get_data_directory() / "register.json").exists()


def test_search_uses_each_role_for_its_purpose_and_sums_its_spend(finished_run):
    with read_ledger(finished_run) as ledger:
        roles = {row.key: row.role for row in ledger.rows(TaskRow)}
        rollouts, proposals = ledger.rows(RolloutRow), ledger.rows(ProposalRow)
    allowed = {("proposal", "explore"), ("proposal", "screen"), ("development", "track"), ("validation", "gate")}
    assert {(roles[row.task], row.purpose) for row in rollouts} <= allowed
    paid = sum(row.usd for row in rollouts) + sum(row.usage.usd for row in proposals)
    assert read_summary(finished_run)["spend"] == pytest.approx(paid)
    assert read_summary(finished_run)["rollouts"] == len(rollouts)


def test_search_releases_nothing_if_no_edit_has_an_effect(small_search, tmp_path):
    summary = run_rsi("search", *small_search[0], "model=no_effect", f"run_dir={tmp_path / 'run'}", "--json").json
    assert not (summary["gate"] and summary["gate"]["released"])
    assert summary["challengers"] == 3
    assert load_strategy(tmp_path / "run" / "frozen.json").digest == summary["initial"]
    assert (
        run_rsi("export", tmp_path / "run", "--out", tmp_path / "out", "--json").json["strategy_digest"]
        == summary["initial"]
    )


def test_export_writes_a_release_that_gate_synth_and_score_accept(small_search, finished_run, tmp_path):
    out, suites = tmp_path / "release", tmp_path / "suites"
    assert (
        run_rsi("export", finished_run, "--out", out, "--json").json["strategy_digest"]
        == read_summary(finished_run)["winner"]
    )
    assert "SIMULATED" in (out / "README.md").read_text()
    decision = run_rsi("gate", out / "evidence/baseline.jsonl", out / "evidence/challenger.jsonl", "--json").json
    assert decision.items() >= read_summary(finished_run)["gate"].items()

    tasks = write_tasks(tmp_path / "new.jsonl", 4, first=500)
    synth = ["synth", tasks, "--strategy", out / "frozen.json", "--out", suites, "sandbox=bubblewrap", "--json"]
    written = run_rsi(*synth).json
    assert run_rsi(*synth).json == written  # the second time, nothing is paid for
    scored = run_rsi("score", tasks, "--suites", suites, "sandbox=bubblewrap", "--json").json
    assert (scored["tasks"], scored["missing"], scored["errors"]) == (4, [], 0)
    assert scored["reference_acceptance"] > 0

    edited = next(suites.rglob("test_*.py"))
    edited.write_text("def test_mine(): ...")
    assert "would be replaced" in run_rsi(*synth).err
    assert edited.read_text() == "def test_mine(): ..."


def test_export_refuses_a_non_empty_directory(finished_run, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "is not empty" in run_rsi("export", finished_run, "--out", tmp_path).err
    assert (tmp_path / "README.md").read_text() == "mine"


def test_plan_excludes_shaping_tasks_from_a_descendants_validation(small_search, finished_run):
    result = run_rsi("plan", *small_search[0], f"initial={finished_run / 'frozen.json'}", "--json")
    assert result.json["splits"]["validation"] <= read_summary(finished_run)["splits"]["validation"] + 4
    result = run_rsi(
        "plan",
        *small_search[0],
        f"initial={finished_run / 'frozen.json'}",
        "splits={proposal:4,development:1,validation:40}",
        "--json",
    )
    manifest = json.loads((finished_run / "splits.json").read_text())
    assert result.json["splits"]["validation"] <= 48 - len(manifest["proposal"]) - len(manifest["development"])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("model=no_effect", "model.effect (the run has True)"),
        ("initial=paper", "the initial strategy"),
        ("terms.allowance=200000", "terms.allowance (the run has 1200000)"),
        ("gate.alpha=0.2", "gate.alpha (the run has 0.05)"),
        ("tasks.suite_seconds=5", "tasks.suite_seconds (the run has None)"),
    ],
)
def test_search_refuses_to_resume_with_a_changed_fixed_setting(finished_run, change, named):
    result = run_rsi("search", f"run_dir={finished_run}", change)
    assert result.status == 2
    assert f"this has changed: {named}." in result.err
    assert run_rsi("search", f"run_dir={finished_run}").status == 0


def test_search_refuses_to_resume_with_changed_task_content(finished_run, tmp_path):
    tasks = write_tasks(tmp_path / "tasks.jsonl", 48)
    assert run_rsi("search", f"run_dir={finished_run}", f"tasks={tasks}").status == 0
    tasks.write_text(tasks.read_text().replace("a mile", "a league"))
    result = run_rsi("search", f"run_dir={finished_run}", f"tasks={tasks}")
    assert result.status == 2
    assert "the content of 44 of its tasks" in result.err


def test_search_refuses_a_locked_run_directory(finished_run):
    with LedgerWriter(finished_run):
        result = run_rsi("search", f"run_dir={finished_run}")
        assert run_rsi("report", finished_run).status == 0
        assert run_rsi("sql", finished_run, "SELECT count(*) AS n FROM challengers", "--json").json["rows"] == [[3]]
    assert (result.status, "another search is running" in result.err) == (2, True)


def test_search_refuses_a_budget_below_one_challenger(small_search, tmp_path):
    result = run_rsi("search", *small_search[0], "budget.usd=0.05", f"run_dir={tmp_path / 'run'}")
    assert (result.status, "the minimum is $" in result.err) == (2, True)
    assert not (tmp_path / "run").exists()


def test_plan_reflects_the_screen_size_and_a_pilot(small_search):
    four, twelve = (run_rsi("plan", *small_search[0], f"search.screen_size={size}", "--json").json for size in (4, 12))
    assert twelve["usd"] > four["usd"]
    assert four["rollout"]["basis"] == "guess"
    measured = run_rsi("plan", *small_search[0], "plan.pilot=2", "--json").json["rollout"]
    assert measured["basis"] == "pilot"
    assert run_rsi("plan", *small_search[0], "--json").json["rollout"] == measured


def test_plan_rereads_a_task_directory_only_after_a_change(small_search, tmp_path):
    directory = tmp_path / "harbor"
    run_rsi("convert", write_tasks(tmp_path / "tasks.jsonl", 30), "--to", "harbor", "--out", directory)
    first, second = (run_rsi("plan", f"tasks={directory}", "--json") for _ in range(2))
    assert first.json == second.json
    assert ("Reading the tasks" in first.err, "Reading the tasks" in second.err) == (True, False)
    shutil.rmtree(next(directory.iterdir()))
    assert sum(run_rsi("plan", f"tasks={directory}", "--json").json["splits"].values()) == 29


def test_stage_reuse_changes_no_outcome(finished_run):
    report = reuse.run(finished_run, limit=4)
    assert report["outcomes_changed"] == 0
    assert report["tokens_per_challenger"]["with_reuse"] <= report["tokens_per_challenger"]["without"]


def test_search_finishes_on_a_sample_of_the_public_panels(isolated, shared_data, small_search, tmp_path):
    overrides = [*small_search[0], f"tasks={shared_data / 'panels.jsonl.gz'}", "search.challengers=1"]
    summary = run_rsi(
        "search", *overrides, "splits={proposal:8,development:2,validation:5}", f"run_dir={tmp_path}", "--json"
    ).json
    assert (summary["finished"], summary["objective"], summary["challengers"]) == (True, "joint_success", 1)
