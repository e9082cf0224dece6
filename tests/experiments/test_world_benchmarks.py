import json
from statistics import fmean

import pytest

from experiments import efficiency, efficiency_figure, gate_calibration
from experiments.gate_worlds import GainWorld, ModuleWorld
from experiments.optimizers import WorldAgent, run_gepa
from experiments.world import Settings, World
from rsi.search.settings import SearchSettings

SMALL = Settings(sizes=(60, 20, 20))


def test_search_spend_equals_the_worlds_charges():
    world = World(0)
    assert WorldAgent(world).search(SearchSettings(width=12), 0, 300).spend == pytest.approx(world.spent)


def test_search_gains_several_points_for_a_spend_of_1000():
    assert fmean(efficiency.measure_gains("ours", 5, Settings(), [1000], seed)[1000] for seed in range(12)) > 3


def test_run_gepa_finds_a_gain():
    pytest.importorskip("gepa")
    assert any(run_gepa(World(seed, SMALL), seed, 300, batch=3, reuse=False)[-1][1] for seed in range(5))


def test_summarize_results_uses_the_best_batch_size_at_each_spend():
    results = {"gepa": {3: [{1000: 2.0, 2000: 2.0}], 10: [{1000: 1.0, 2000: 4.0}]}}
    assert efficiency.summarize_results(results, [1000, 2000])["gain"] == {"gepa": {"1000": 2.0, "2000": 4.0}}


def test_module_world_edits_preserve_the_mean():
    world = ModuleWorld(0, SMALL)
    failed = next(task for task in world.tasks["proposal"] if not world.rollout(world.initial, task))
    child = world.propose(world.propose(world.initial, [failed]), [failed])
    assert world.true_rate(child) == pytest.approx(world.true_rate(world.initial))
    skills = world._compute_module_effects(world._edits[child])
    assert min(skills) < -0.2 and max(skills) > 0.2


def test_gain_world_has_the_requested_gain():
    world = GainWorld(0, SMALL, 0.1)
    assert world.true_rate(world.winner) - world.true_rate(world.initial) == pytest.approx(0.1)


def test_benchmarks_print_one_json_object_and_label_the_figure_simulated(tmp_path, capsys):
    pytest.importorskip("gepa")
    (settings := tmp_path / "world.json").write_text('{"sizes": [60, 20, 20]}')
    efficiency.main(["--json", "--quick", "--seeds", "1", "--up-to", "1000", "--settings", str(settings)])
    (report := tmp_path / "report.json").write_text(capsys.readouterr().out)
    assert set(json.loads(report.read_text())["gain"]) == {"ours", "paper", "gepa"}
    efficiency_figure.draw_figure([report], tmp_path / "figure.svg")
    assert "(simulated)" in (tmp_path / "figure.svg").read_text()

    gate_calibration.main(["--json", "--seeds", "2", "--settings", str(settings)])
    calibration = json.loads(capsys.readouterr().out)
    assert calibration["searches"] == 4 and 0 <= calibration["false_release_rate"] <= 1
    assert set(calibration["power"]) == {"3", "5", "10"}


def test_efficiency_refuses_an_unknown_setting(tmp_path, capsys):
    (settings := tmp_path / "world.json").write_text('{"sprad": 2}')
    with pytest.raises(SystemExit, match="2"):
        efficiency.main(["--settings", str(settings)])
    assert "sprad" in capsys.readouterr().err
