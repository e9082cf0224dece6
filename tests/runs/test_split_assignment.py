"""Which tasks may validate, after earlier runs with a live model."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest

from data_splits.manifest import collect_fingerprints
from rsi import api
from rsi.core import paths
from rsi.models.budget import Budget
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from rsi.runs.run_inputs import read_inputs
from rsi.runs.search_run import SearchRun
from rsi.runs.split_assignment import SplitAssigner, locate_task_register
from strategy_schema.lesson import Lesson
from tests.support.cli import run_rsi
from tests.support.generated_tasks import write_tasks
from tests.support.provider import KEY, LoopbackProvider
from tests.support.searches import create_search_overrides

WINNER = api.Strategy(lessons=(Lesson(when="A bound is stated", do="Test both sides", verify="Both are asserted"),))
RELEASED = api.decide([(api.Score(False), api.Score(True))] * 5)
REJECTED = api.decide([(api.Score(True), api.Score(False))] * 5)
STOPPED_EARLY = REJECTED.model_copy(update={"stopped_early": True, "p_value": None})


@pytest.fixture
def task_file(tmp_path):
    return write_tasks(tmp_path / "tasks.jsonl", 60)


@pytest.fixture
def create_assigner(task_file, tmp_path):
    def create(*overrides):
        defaults = [f"tasks={task_file}", "splits={proposal:20,development:5,validation:10}"]
        settings = api.compose(
            api.Settings, [*{item.partition("=")[0]: item for item in [*defaults, "model=opus", *overrides]}.values()]
        )
        return SplitAssigner(settings, read_inputs(settings, None, api.Watcher()), tmp_path / "run")

    return create


def spend_tasks(assigner):
    manifest = assigner.preview_split("first")
    assigner.spend_validation_tasks("first", manifest, WINNER)
    return manifest


def count_spent(assigner):
    return assigner.preview_split("second").left_out.get("spent by an earlier gate", 0)


@pytest.mark.parametrize("deleted", ["home", "task register"])
def test_preview_split_excludes_spent_tasks_if_either_register_remains(create_assigner, task_file, deleted):
    spend_tasks(create_assigner())
    (
        paths.get_data_directory() / "register.json" if deleted == "home" else locate_task_register(str(task_file))
    ).unlink()
    assert count_spent(create_assigner()) == 10


def test_spend_validation_tasks_writes_nothing_for_a_simulated_model(create_assigner, task_file):
    assigner = create_assigner("model=simulated")
    assert assigner.collect_spent_fingerprints(spend_tasks(assigner), WINNER) == set()
    assert not locate_task_register(str(task_file)).exists()


def test_spend_validation_tasks_uses_only_rsi_home_for_read_only_tasks(create_assigner, task_file, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != task_file.parent)  # root ignores permission bits
    assert any("is read-only" in note for note in spend_tasks(create_assigner()).notes)
    assert not locate_task_register(str(task_file)).exists()
    assert count_spent(create_assigner()) == 10


def test_convert_copies_the_task_register(create_assigner, task_file, tmp_path):
    spend_tasks(create_assigner())
    (paths.get_data_directory() / "register.json").unlink()
    assert run_rsi("convert", task_file, "--to", "harbor", "--out", tmp_path / "harbor").status == 0
    assert count_spent(create_assigner(f"tasks={tmp_path / 'harbor'}")) == 10


@pytest.mark.parametrize(
    ("fields", "is_descendant"), [({}, True), ({"rounds": 3}, True), ({"rounds": 3, "lessons": []}, False)]
)
def test_preview_split_excludes_shaping_tasks_from_validation_for_a_plain_file(
    create_assigner, tmp_path, fields, is_descendant
):
    first = spend_tasks(create_assigner())
    (tmp_path / "plain.json").write_text(json.dumps(WINNER.model_dump(mode="json") | fields))
    assigner = create_assigner(f"initial={tmp_path / 'plain.json'}", "seed=1")
    second, shaping = assigner.preview_split("second"), collect_fingerprints(first.proposal, first.development)
    assert shaping.isdisjoint(collect_fingerprints(second.validation)) is is_descendant
    assert (shaping <= assigner.collect_shaping_fingerprints(second, api.Strategy(rounds=4))) is is_descendant


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (REJECTED, RELEASED, REJECTED),
        (RELEASED, REJECTED, RELEASED),
        (STOPPED_EARLY, REJECTED, REJECTED),
        (STOPPED_EARLY, RELEASED, STOPPED_EARLY),
    ],
)
def test_record_decision_replaces_only_an_early_stop_and_never_by_a_release(create_assigner, first, second, expected):
    assigner = create_assigner()
    spend_tasks(assigner)
    assert assigner.record_decision("first", first) == first
    assert assigner.record_decision("first", second) == expected == create_assigner().get_decision("first")


def test_run_search_repeats_the_decision_of_a_restored_run_and_freezes_its_spent_tasks(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    overrides = [
        *create_search_overrides(tmp_path),
        "model=opus",
        "budget.usd=100",
        "plan.allow_low_power=true",
        "splits.validation=5",
    ]
    run_directory, task_file = tmp_path / "run", tmp_path / "tasks.jsonl"
    model = open_model(ModelSettings(), Budget(None), tasks=api.load_tasks(task_file).tasks, sandbox=isolated)

    winner = api.load_strategy(tmp_path / "lean.yaml").model_copy(update={"lessons": WINNER.lessons})
    result = SimpleNamespace(winner=winner, stopped_because="scripted")
    monkeypatch.setattr("rsi.runs.search_run.search", lambda *args, **kwargs: result)

    def interrupt_gate(run, winner):
        raise api.Stopped("interrupted")

    with LoopbackProvider(model) as provider:
        settings = api.compose(api.Settings, [*overrides, f"model.api_base={provider.url}", f"run_dir={run_directory}"])
        with monkeypatch.context() as patch:
            patch.setattr(SearchRun, "_run_gate", interrupt_gate)
            with pytest.raises(api.Stopped, match="interrupted"):
                api.run_search(settings)
        shutil.copytree(run_directory, tmp_path / "backup")
        finished = api.run_search(settings)
        request_count = provider.received
        shutil.rmtree(run_directory)
        (tmp_path / "backup").rename(run_directory)
        assert api.run_search(settings).gate == finished.gate is not None
        assert provider.received == request_count
    assert run_rsi("export", run_directory, "--out", tmp_path / "release").status == 0
    assert not (tmp_path / "release" / "evidence" / "baseline.jsonl").exists()

    (paths.get_data_directory() / "register.json").unlink()
    locate_task_register(str(task_file)).unlink()
    write_tasks(task_file, 100)
    later = api.compose(api.Settings, [f"tasks={task_file}", "model=opus", f"initial={run_directory / 'frozen.json'}"])
    assert count_spent(SplitAssigner(later, read_inputs(later, None, api.Watcher()), tmp_path / "later")) == 5
