"""Whole runs with an external agent and with a Python agent, against a provider on loopback."""

import json
import runpy
import signal
import sys
import time
from pathlib import Path

import pytest

from rsi import api
from rsi.cli.saved_overrides import compose_with_saved_overrides
from rsi.core.git import run_git
from rsi.records.ledger import read_ledger
from rsi.records.schema import ChargeRow, RolloutRow
from rsi.runs.resume import load_run_metadata
from tests.support.cli import run_rsi, start_rsi, wait_for_rsi
from tests.support.external_agents import (
    LESSON,
    SCRIPT_AGENT_COMMAND,
    create_tiny_search,
    reply_as_model,
    write_script_agent,
)
from tests.support.generated_tasks import write_tasks
from tests.support.provider import KEY, ErrorResponse, HangingResponse, LoopbackProvider, ProviderReply

EXAMPLE = Path(__file__).parents[2] / "examples" / "python_agent.py"


def create_reply(request):
    """Return `reply_as_model`'s reply. An agent without tools gets the suite in a code block."""
    if request.tools:
        return reply_as_model(request)
    shell_tool = api.ToolDefinition(name="shell", description="", parameters={})
    [(_, arguments)] = reply_as_model(request.model_copy(update={"tools": (shell_tool,)})).calls
    return ProviderReply("```python\n" + "\n".join(arguments["command"].splitlines()[1:-1]) + "\n```")


@pytest.fixture
def faults():
    """The provider's fault for each request number."""
    return {}


@pytest.fixture
def provider(isolated, faults, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with LoopbackProvider(create_reply, faults=faults.get) as provider:
        yield provider


@pytest.fixture
def overrides(provider, tmp_path):
    return [*create_tiny_search(tmp_path, provider.url), "executor.parallel=1"]


def test_search_with_an_agent_file_resumes_after_sigkill_and_releases(provider, faults, overrides, tmp_path):
    agent_file, run_dir = write_script_agent(tmp_path), tmp_path / "run"
    faults[5] = HangingResponse()
    search = start_rsi("search", *overrides, f"agent={agent_file}")
    while provider.received < 5 and search.poll() is None:
        time.sleep(0.02)
    search.kill()
    result = wait_for_rsi(search)
    assert result.status == -signal.SIGKILL, result.err
    agent_file.unlink()

    summary = run_rsi("search", f"run_dir={run_dir}", "--json").json
    assert (summary["agent"], summary["gate"]["released"], summary["gate"]["wins"]) == (agent_file.name, True, 5)
    assert not [note for note in summary["notes"] if "replayed" in note]
    assert provider.received == summary["rollouts"] + 3  # the startup check, the proposal and the interrupted call
    frozen = api.load_frozen(run_dir / "frozen.json")
    assert (frozen.agent, LESSON in frozen.strategy.render_text()) == (agent_file.name, True)
    [proposal] = [text for request in provider.requests if "add_lesson" in (text := json.dumps(request.body))]
    assert "mkdir -p agent-tests" in proposal  # the agent's tool call, which only the transcript has


def test_search_starts_a_segment_for_a_changed_agent_file_and_stores_it(faults, overrides, tmp_path):
    faults.update(dict.fromkeys([2, 4], ErrorResponse(401)))  # the first rollout after each startup check
    run_dir = tmp_path / "run"
    assert run_rsi("search", *overrides, f"agent={write_script_agent(tmp_path)}").status == 3
    assert run_rsi("search", f"run_dir={run_dir}", f"agent={write_script_agent(tmp_path, timeout=99)}").status == 3
    assert "the agent's prompts or file" in json.loads((run_dir / "summary.json").read_text())["notes"][-1]
    assert compose_with_saved_overrides([f"run_dir={run_dir}"])[0].agent.file.timeout == 99


def test_search_refuses_an_agent_that_cannot_start_and_charges_the_check(provider, overrides, tmp_path):
    agent_file = write_script_agent(tmp_path, command=f"{SCRIPT_AGENT_COMMAND}echo no licence; exit 7")
    result = run_rsi("search", *overrides, f"agent={agent_file}")
    assert (result.status, "no licence" in result.err, provider.received) == (2, True, 1)
    assert load_run_metadata(tmp_path / "run") is None
    assert not (tmp_path / "run" / "splits.json").exists()
    with read_ledger(tmp_path / "run") as ledger:
        assert (sum(row.usd for row in ledger.scan(ChargeRow)) > 0, ledger.count(RolloutRow)) == (True, 0)


@pytest.mark.parametrize(("assertion", "expected_status"), [("False", 0), ("True", 1)])
def test_synth_repo_with_an_agent_file_writes_only_a_failing_suite(provider, tmp_path, assertion, expected_status):
    (repo := tmp_path / "repo").mkdir()
    (repo / "module.py").write_text("VALUE = 1\n")
    run_git(repo, "init")
    run_git(repo, "add", ".")
    (tmp_path / "change.md").write_text("Increase VALUE.")
    write_test = f"mkdir -p agent-tests; echo 'def test_value(): assert {assertion}' > agent-tests/test_value.py"
    agent_file = write_script_agent(tmp_path, command=SCRIPT_AGENT_COMMAND + write_test)
    arguments = ["--repo", repo, "--instruction", tmp_path / "change.md", f"agent={agent_file}"]
    result = run_rsi("synth", *arguments, *list_model_overrides(provider))
    assert (result.status, (repo / "agent-tests").exists()) == (expected_status, not expected_status), result.err


def list_model_overrides(provider):
    return ["model=haiku", f"model.api_base={provider.url}", "budget.usd=5", "sandbox=bubblewrap"]


def test_synth_with_an_agent_file_writes_suites_from_markdown(provider, tmp_path):
    (tmp_path / "AGENTS.md").write_text(LESSON)
    tasks, agent_file = write_tasks(tmp_path / "tasks.jsonl", 1), write_script_agent(tmp_path)
    arguments = ["--strategy", tmp_path / "AGENTS.md", "--out", tmp_path / "suites", f"agent={agent_file}", "--json"]
    settings = list_model_overrides(provider)
    report = run_rsi("synth", tasks, *arguments, *settings).json
    assert (report["statuses"], report["unverified"]) == ({"provisional": 1}, {})
    assert run_rsi("score", tasks, "--suites", tmp_path / "suites", settings[-1], "--json").json["joint_success"] == 1


def test_python_agent_example_releases_its_lesson(provider, overrides, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *overrides])
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    output, request_count, run_dir = capsys.readouterr().out, provider.received, tmp_path / "run"
    assert ("released: True" in output, LESSON in output) == (True, True)
    assert api.run_search(api.Settings(run_dir=run_dir), agent=example["SingleCallAgent"]()) == example["summary"]
    assert provider.received == request_count
    assert run_rsi("report", run_dir).status == 0
    assert run_rsi("export", run_dir, "--out", tmp_path / "release").status == 0
    assert LESSON in (tmp_path / "release" / "AGENTS.md").read_text()
    result = run_rsi("search", f"run_dir={run_dir}", "agent=codex")
    assert (result.status, "the run has python:SingleCallAgent" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["agent=claude"], "did you mean claude_code"),
        (["agent=missing.yaml"], "missing.yaml"),
        (["agent=codex"], "needs a live model"),
        (["agent=codex", "model=haiku", "initial=paper"], "takes a Markdown file"),
        (["initial=empty"], "agent=builtin cannot use"),
    ],
)
def test_plan_refuses_settings_that_do_not_suit_the_agent(arguments, expected):
    result = run_rsi("plan", *arguments)
    assert (result.status, expected in result.err) == (2, True), result.err
