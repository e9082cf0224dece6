"""`rsi plan` and `rsi doctor` for paid models. No request is sent."""

from datetime import UTC, datetime, timedelta

import pytest

from rsi.models.model_catalog import get_catalog_entry, resolve_model_name
from rsi.models.preflight import ALLOW_DEPRECATED_VARIABLE
from tests.support.cli import run_rsi
from tests.support.generated_tasks import write_tasks
from tests.support.provider import KEY, ErrorResponse, LoopbackProvider


@pytest.fixture
def inputs(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    return [f"tasks={write_tasks(tmp_path / 'tasks.jsonl', 60)}", "sandbox=bubblewrap", "mlflow.enabled=false"]


def test_plan_of_the_small_experiment_fits_200_dollars_at_twice_the_estimate(inputs, tmp_path):
    tasks = write_tasks(tmp_path / "many.jsonl", 3000)
    plan = run_rsi("plan", "+experiment=small", *inputs, f"tasks={tasks}", "--json").json
    assert (plan["cap"], plan["splits"]["validation"], plan["refusal"]) == (200, 1000, None)
    assert plan["challengers"] >= 20
    assert 170 <= 2 * plan["minimum_usd"] <= 200


def test_plan_prices_edits_at_the_proposers_prices(inputs):
    free_writer = ["model=ollama", *inputs, "search.challengers=10", "--json"]
    plan = run_rsi("plan", *free_writer, "proposer.model=openai/other", "proposer.prices={input:4,output:20}").json
    assert (plan["proposer_model"], plan["rollout"]["usd"]) == ("openai/other", 0)
    assert (plan["proposal_usd"], plan["usd"], plan["cap"]) == pytest.approx((0.26, 2.6, 4))
    assert "proposer.prices=" in run_rsi("plan", *free_writer, "proposer.model=openai/other").err


def test_plan_refuses_an_allowance_that_cannot_hold_a_reply(inputs):
    result = run_rsi("plan", "+experiment=small", *inputs, "terms.allowance=100000")
    assert result.status == 2
    assert "terms.allowance=100000" in result.err


def test_search_and_pilot_refuse_five_validation_tasks_before_any_request(inputs, tmp_path):
    with LoopbackProvider([ErrorResponse(500)]) as provider:
        overrides = ["+experiment=opus", *inputs, "splits.validation=5", f"model.api_base={provider.url}"]
        search = run_rsi("search", *overrides, "budget.usd=5000", f"run_dir={tmp_path / 'run'}")
        pilot = run_rsi("plan", *overrides, "budget.usd=5", "plan.pilot=1")
    assert (search.status, pilot.status, provider.received) == (2, 2, 0)
    plan = run_rsi("plan", *overrides, "--json").json
    assert plan["cap"] is None
    assert "5 validation tasks are too few" in plan["refusal"]
    assert plan["refusal"] in search.err
    assert run_rsi("plan", *overrides, "plan.allow_low_power=true", "--json").json["refusal"] is None


def test_doctor_names_the_proposers_missing_key(inputs, monkeypatch):
    monkeypatch.delenv("SAMBANOVA_API_KEY", raising=False)
    key = run_rsi("doctor", "model=haiku", "proposer.model=sambanova/any", *inputs, "--json").json["key"]
    assert (key["ok"], "SAMBANOVA_API_KEY" in key["detail"]) == (False, True)


def test_doctor_and_paid_commands_name_a_model_past_its_deprecation_date(inputs, tmp_path, monkeypatch):
    entry, today = get_catalog_entry(resolve_model_name("opus")), datetime.now(UTC).date()
    monkeypatch.delenv(ALLOW_DEPRECATED_VARIABLE, raising=False)
    monkeypatch.setitem(entry, "deprecation_date", str(today + timedelta(days=2)))
    doctor = ["doctor", "+experiment=small", *inputs, "--json"]
    assert run_rsi(*doctor).json["deprecation"]["ok"]

    monkeypatch.setitem(entry, "deprecation_date", str(today))
    assert not run_rsi(*doctor).json["deprecation"]["ok"]
    with LoopbackProvider([ErrorResponse(500)]) as provider:
        paid = [f"model.api_base={provider.url}", "model.retries=0", "budget.usd=200", "sandbox=bubblewrap"]
        for command in (
            ["search", "+experiment=small", *inputs, f"run_dir={tmp_path / 'run'}"],
            ["synth", tmp_path / "tasks.jsonl", "--out", tmp_path / "suites", "model=opus"],
            ["panel", tmp_path / "tasks.jsonl", "--out", tmp_path / "panels", "model=opus"],
        ):
            result = run_rsi(*command, *paid)
            assert (result.status, f"deprecation date, {today}" in result.err) == (2, True), result.err
    assert provider.received == 0

    monkeypatch.setenv(ALLOW_DEPRECATED_VARIABLE, "1")
    assert run_rsi(*doctor).json["deprecation"]["ok"]
