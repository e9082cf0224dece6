import pytest

from rsi.agents.external.agent import ExternalAgent
from rsi.agents.external.agent_file import AgentFile
from rsi.core.errors import EnvironmentSetupError, InfrastructureError, InputError
from rsi.models.budget import Budget
from rsi.models.live_model import LiveModel
from rsi.models.settings import ModelSettings, TokenPrices
from rsi.models.terms import Terms
from rsi.tasks.suite import Suite
from rsi.tasks.view import TaskView
from strategy_schema.markdown import MarkdownStrategy
from tests.support.cli import run_rsi
from tests.support.external_agents import (
    INITIAL_INSTRUCTIONS,
    SCRIPT_AGENT_COMMAND,
    create_tiny_search,
    reply_as_model,
    write_script_agent,
)
from tests.support.generated_tasks import create_task_record
from tests.support.provider import KEY, ErrorResponse, LoopbackProvider, ProviderReply

STRATEGY = MarkdownStrategy.parse(INITIAL_INSTRUCTIONS)
VIEW = TaskView(instruction=create_task_record(1)["instruction"], files={"solution.py": ""})
WITHOUT_INSTRUCTIONS = f"RSI_INSTRUCTIONS_FILE=/dev/null {SCRIPT_AGENT_COMMAND}"


class StageCache(dict):
    def put(self, result):
        self[result.key] = result


@pytest.fixture
def provider(request):
    with LoopbackProvider(getattr(request, "param", reply_as_model)) as provider:
        yield provider


@pytest.fixture
def resources(provider, isolated, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    settings = ModelSettings(name="haiku", api_base=provider.url, retries=1)
    model = LiveModel(settings, TokenPrices(input=1, output=5), Budget(10))
    return {"model": model, "sandbox": isolated, "terms": Terms(), "cache": StageCache()}


def create_agent(command=SCRIPT_AGENT_COMMAND, **fields):
    return ExternalAgent(AgentFile(command=command, **fields), "live")


def test_write_suite_stores_one_stage_and_reuses_it_only_for_equal_inputs(resources, provider):
    synthesis = create_agent().write_suite(STRATEGY, VIEW, 0, **resources)
    (stage,) = resources["cache"].values()
    assert set(synthesis.suite.files) == {"run-tests.sh", "test_fare.py"}
    assert [use.usage for use in synthesis.stages] == [stage.usage]
    assert stage.usage.output_tokens == provider.billed.output_tokens
    assert stage.transcript[-1]["tool_calls"][0]["function"]["name"] == "shell"
    assert create_agent().write_suite(STRATEGY, VIEW, 0, **resources) == synthesis
    assert provider.received == 1
    create_agent().write_suite(STRATEGY, VIEW, 1, **resources)
    create_agent().write_suite(MarkdownStrategy.parse("Other instructions."), VIEW, 0, **resources)
    assert provider.received == 3


def test_write_suite_replaces_the_instruction_files_of_the_task(resources):
    paths = ["AGENTS.md", "CLAUDE.md", "a b/c/AGENTS.override.md", "a b/.claude/rules/r.md", "a b/README.md"]
    view = VIEW.model_copy(update={"files": dict.fromkeys(paths, "The task's own rule.")})
    command = f"{SCRIPT_AGENT_COMMAND}find . -name '*.md' | sort > agent-tests/listing; cp my\\ rules/* agent-tests/"
    suite = create_agent(command, instructions_file="my rules/$x.md").write_suite(STRATEGY, view, 0, **resources).suite
    assert suite.files["listing"].splitlines() == ["./a b/README.md", "./my rules/$x.md"]
    assert suite.files["$x.md"] == INITIAL_INSTRUCTIONS


@pytest.mark.parametrize(
    ("agent", "allowance", "expected"),
    [
        (create_agent(f"{SCRIPT_AGENT_COMMAND}echo broken; exit 7"), 100_000, "status 7. Its output:\nbroken"),
        (create_agent(f"{SCRIPT_AGENT_COMMAND}sleep 60", timeout=5), 100_000, "timeout of 5 seconds"),
        (create_agent("echo 'x = 1' > solution.py"), 100_000, "wrote no runnable tests"),
        (create_agent(f'seq 5000 >> "$RSI_INSTRUCTIONS_FILE"; {SCRIPT_AGENT_COMMAND}'), 1000, "allowance of 1,000"),
    ],
)
def test_write_suite_stores_a_failure_of_the_agent_as_no_suite(resources, agent, allowance, expected):
    synthesis = agent.write_suite(STRATEGY, VIEW, 0, **resources | {"terms": Terms(allowance=allowance)})
    assert (synthesis.suite, synthesis.status, len(resources["cache"])) == (Suite(), "no_suite", 1)
    assert expected in synthesis.notes[0]


@pytest.mark.parametrize("provider", [[ErrorResponse(500, retry_after=0)]], indirect=True)
def test_write_suite_raises_a_provider_fault_and_stores_nothing(resources):
    with pytest.raises(InfrastructureError):
        create_agent().write_suite(STRATEGY, VIEW, 0, **resources)
    assert not resources["cache"]


@pytest.mark.parametrize("provider", [[ErrorResponse(429, retry_after=0.3), ProviderReply("Done.")]], indirect=True)
def test_write_suite_raises_if_provider_retries_contributed_to_a_timeout(resources):
    with pytest.raises(InfrastructureError, match="delayed"):
        create_agent(f"{SCRIPT_AGENT_COMMAND}sleep 60", timeout=3).write_suite(STRATEGY, VIEW, 0, **resources)
    assert not resources["cache"]


def test_write_suite_blames_the_environment_if_the_agent_crashes_before_a_request(resources):
    with pytest.raises(EnvironmentSetupError, match="status 127"):
        create_agent("missing-agent").write_suite(STRATEGY, VIEW, 0, **resources)
    assert not resources["cache"]


@pytest.mark.parametrize("line", ["@AGENTS.md", "- @./.claude/rules/tests.md\r"])
def test_search_refuses_an_import_of_a_removed_instructions_file(tmp_path, provider, monkeypatch, line):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    (tmp_path / "CLAUDE.md").write_text(f"# Rules\n{line}\n")
    overrides = [*create_tiny_search(tmp_path, provider.url), f"agent={write_script_agent(tmp_path)}"]
    result = run_rsi("search", *overrides, f"initial={tmp_path / 'CLAUDE.md'}", f"run_dir={tmp_path / 'run'}")
    assert (result.status, "the instructions import" in result.err, provider.received) == (2, True, 0)


def test_write_suite_raises_if_the_instructions_did_not_reach_the_model(resources):
    with pytest.raises(InputError, match="did not reach the model"):
        create_agent(WITHOUT_INSTRUCTIONS).write_suite(STRATEGY, VIEW, 0, **resources)
    assert not resources["cache"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("missing-agent", "status 127(.|\n)*missing-agent"),
        ("true", "made no model call"),
        (WITHOUT_INSTRUCTIONS, "did not reach the model"),
    ],
)
def test_check_startup_names_the_cause_even_with_empty_instructions(resources, command, expected):
    del resources["cache"]
    with pytest.raises(InputError, match=expected):
        create_agent(command).check_startup(MarkdownStrategy.parse(""), VIEW, **resources)


def test_check_terms_refuses_a_simulated_model():
    with pytest.raises(InputError, match="name a live one"):
        ExternalAgent(AgentFile(command="true"), "simulated").check_terms(Terms())


def test_check_module_conflicts_refuses_any_task_in_the_installation_without_a_model_call(resources, provider):
    package = '"$RSI_AGENT_PREFIX/lib/python3.14/site-packages/fares"'
    agent = create_agent(install=f"mkdir -p {package} && touch {package}/__init__.py")
    arguments = {name: resources[name] for name in ("model", "sandbox")}
    agent.check_module_conflicts([VIEW], **arguments)
    conflicting = TaskView(instruction="Fix it.", files={"fares/__init__.py": ""})
    with pytest.raises(InputError, match="fares"):
        agent.check_module_conflicts([VIEW, conflicting], **arguments)
    assert provider.received == 0
