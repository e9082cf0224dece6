import gzip
import json
import sys

import pytest

from experiments import ablation, recorded
from experiments.comparison import CONFIGURATIONS, ComparisonRow, compare_configurations, summarize_rows
from rsi.core.errors import BudgetExceededError
from rsi.models.protocol import TokenUsage
from rsi.scoring.outcome import SuiteOutcome
from tests.support.recording import RECORD, ROW, TASK
from tests.support.scripted_model import CORRECT, NO_LOWER_BOUND, ScriptedModel


@pytest.fixture
def data_directory(tmp_path, isolated):
    panel = ROW.model_dump() | {"task_id": "demo/1", "valid": [CORRECT[1]], "invalid": [NO_LOWER_BOUND]}
    for name, record in (("panels", panel), ("recorded", RECORD | {"task_id": "demo/1"})):
        (tmp_path / f"{name}.jsonl.gz").write_bytes(gzip.compress(json.dumps(record).encode()))
    return tmp_path


def test_recorded_benchmark_reports_each_half(data_directory):
    result = recorded.run(data_directory, range(1), ["single", "ours"], workers=1)
    assert result["joint_success"] == result["odd"]["joint_success"] == {"single": 1, "ours": 1}
    assert result["even"]["joint_success"] == {"single": None, "ours": None}


def test_ablation_includes_a_searched_strategy(data_directory, monkeypatch, capsys):
    (data_directory / "searched.yaml").write_text("tidy_suite: true\n")
    model = json.dumps({"name": "recorded", "recording": str(data_directory / "recorded.jsonl.gz")})
    arguments = [
        "--tasks",
        data_directory / "panels.jsonl.gz",
        "--model",
        model,
        "--strategy",
        data_directory / "searched.yaml",
    ]
    monkeypatch.setattr(sys, "argv", ["ablation", "--json", *map(str, arguments)])
    with pytest.raises(SystemExit, match="0"):
        ablation.main()
    result = json.loads(capsys.readouterr().out)
    assert result["kind"] == "recorded"
    assert result["reference_acceptance"] == dict.fromkeys([*CONFIGURATIONS, "searched"], 1)


def test_ablation_refuses_a_live_model_without_a_budget(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ablation", "--model", "anthropic/claude-opus-4-6"])
    with pytest.raises(SystemExit, match="2"):
        ablation.main()
    assert "--usd" in capsys.readouterr().err


def test_compare_configurations_omits_a_task_that_the_budget_interrupts(sandbox):
    rows = compare_configurations(
        ScriptedModel(branch1=[BudgetExceededError("spent")]), sandbox, [TASK], CONFIGURATIONS, [0]
    )
    with pytest.raises(BudgetExceededError):
        next(rows)


def test_summarize_rows_computes_the_error_over_tasks():
    def row(name, *verdicts):
        outcomes = [SuiteOutcome(initial="fail", reference="pass", invalid=(verdict,)) for verdict in verdicts]
        task = TASK.replace(id=name, invalid=[{"name": "wrong", "program": {}}])
        return ComparisonRow(
            task, dict(zip(["single", "ours"], outcomes, strict=True)), {"single": TokenUsage(), "ours": TokenUsage()}
        )

    rows = [row("a", "pass", "fail"), row("b", "fail", "fail")] * 5
    assert summarize_rows(rows, ["single", "ours"])["gain_over_single"] == {
        "ours": {"mean": 0.5, "standard_error": 0.5}
    }
