"""Whole paid searches with a model that thinks before every reply: the real LiteLLM client, on loopback."""

import pytest

from rsi.models.messages import create_tool_call_response
from rsi.models.protocol import TokenUsage
from rsi.records.ledger import read_ledger
from rsi.records.schema import ProposalRow, RolloutRow, StageRow
from rsi.simulation.request_parser import parse_request
from tests.support.cli import run_rsi
from tests.support.generated_tasks import create_task_record, write_tasks
from tests.support.provider import KEY, LoopbackProvider
from tests.support.scripted_model import SUBMIT, create_review_step, create_write_call

SMALL_SEARCH = [
    "splits={proposal:5,development:2,validation:5}",
    "search.challengers=1",
    "search.components=in_turn",
    "search.failures=2",
    "terms.pairs=1",
    "plan.allow_low_power=true",
    "budget.usd=200",
    "sandbox=bubblewrap",
    "mlflow.enabled=false",
]
TASK_COUNT = 20
RECORDS = {task["instruction"]: task for task in map(create_task_record, range(TASK_COUNT))}
GUIDANCE = "Recompute every expected value."


class GuidedModel:
    """Writes a suite that rejects the reference, unless its guidance holds what it proposes as an edit."""

    def complete(self, request):
        return create_tool_call_response(self.get_calls(request), TokenUsage(calls=1), step=len(request.messages))

    def get_calls(self, request):
        parsed = parse_request(request)
        if parsed is None:
            return [("add_lesson", {"diagnosis": "Guesses.", "when": "Always", "do": GUIDANCE, "verify": "It agrees"})]
        if parsed.stage == "review":
            return create_review_step()
        if parsed.step:
            return [SUBMIT]
        task = RECORDS[parsed.instruction]
        name, repair, checks = task["entry_point"], task["reference"], task["verifier"].splitlines()
        if not any(GUIDANCE in lesson for lesson in parsed.lessons):
            repair, checks = f"def {name}(distance):\n    return -1\n", [f"assert {name}(1) == -1"]
        suite = f"from solution import {name}\n\n\ndef test_fare():\n    " + "\n    ".join(checks)
        return [create_write_call("agent-tests/test_fare.py", suite), create_write_call("solution.py", repair)]


@pytest.mark.parametrize(
    ("overrides", "endpoint"),
    [
        (["+experiment=opus"], "messages"),
        (["+experiment=small"], "messages"),
        (["+experiment=opus", "model=openai/gpt-5.6"], "responses"),
    ],
    ids=["opus", "small", "gpt"],
)
def test_search_with_a_reasoning_model_reaches_a_decision_and_an_export(
    overrides, endpoint, isolated, tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    tasks_file, run_directory = write_tasks(tmp_path / "tasks.jsonl", TASK_COUNT), tmp_path / "run"
    with LoopbackProvider(GuidedModel(), thinking_tokens=4000) as provider:
        locations = [f"tasks={tasks_file}", f"model.api_base={provider.url}", f"run_dir={run_directory}"]
        summary = run_rsi("search", *overrides, *SMALL_SEARCH, *locations, "--json").json
    assert (provider.rejected, provider.truncated_count) == ([], 0)
    assert {request.path.rpartition("/")[2] for request in provider.requests} == {endpoint}
    assert summary["gate"]["released"]

    with read_ledger(run_directory) as ledger:
        reviews = [row for row in ledger.scan(StageRow) if row.stage == "review"]
        assert reviews and all(row.output["finished"] and row.calls[0].output_tokens > 4000 for row in reviews)
        assert all(row.synthesis.suite.is_runnable for row in ledger.scan(RolloutRow))
        assert ledger.count(ProposalRow)
    assert run_rsi("export", run_directory, "--out", tmp_path / "release").status == 0
