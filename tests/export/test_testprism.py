"""TestPrism cannot be installed from a registry, so a stand-in does to an agent what its source does.

The container is real.
"""

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import docker
import pytest

from rsi.core.errors import BudgetExceededError
from rsi.export import testprism
from rsi.export.harness_sandbox import HarnessSandbox
from rsi.export.harness_trial import HarnessTrial, TrialOptions
from rsi.models.protocol import ModelRequest, TokenUsage
from rsi.sandbox.protocol import PytestCommand, ShellCommand
from rsi.tasks.formats.testprism_writer import write_dataset
from rsi.tasks.view import INITIAL_PROGRAM, Program, TaskView
from tests.support.harbor_harness import build_pytest_image
from tests.support.provider import KEY, LoopbackProvider, ProviderReply
from tests.support.sample_tasks import CLAMP, create_clamp_task
from tests.support.scripted_model import ScriptedModel

VIEW = TaskView(instruction="")
STATE = "find . -type f -exec md5sum {} + | sort; find . -printf '%y %m %p %l\\n' | sort"


@cache
def build_task_image():
    """That of a task as we write it for TestPrism."""
    with tempfile.TemporaryDirectory() as folder:
        write_dataset([create_clamp_task()], Path(folder), build_pytest_image())
        build = ["docker", "build", "-q", f"{folder}/verified_tasks/test/demo/clamp/image"]
        return subprocess.run(build, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextmanager
def start_container(**options):
    built, client = build_task_image(), docker.from_env()
    container = client.containers.run(built, ["sleep", "600"], detach=True, network_mode="none", **options)
    try:
        yield container
    finally:
        container.remove(force=True)
        client.close()


def run_shell(container, command):
    status, output = container.exec_run(["bash", "-c", command], environment={"PASSED_ON": "secret"})
    return status, output.decode()


class BaseAgent:
    """The real one takes any arguments, so none of ours may be left for it to misread."""

    def __init__(self, **kwargs):
        assert kwargs.keys() == {"model_name", "version"}


class Harness:
    """Runs each task's agent in a container, and keeps what it returned and left. It scores nothing."""

    def __init__(self, state, *, output_path, run_id, agent_name, agent_import_path, agent_kwargs, task_ids, **rest):
        assert rest.keys() == {"dataset_path", "patch_set_path", "model_name", "cleanup", "n_concurrent_trials"}
        assert agent_name is None and rest["cleanup"] is False
        module, name = agent_import_path.split(":")
        self.agent, self.arguments = getattr(importlib.import_module(module), name), agent_kwargs
        assert issubclass(self.agent, BaseAgent) and "replace" in self.agent.native_system_prompt_modes
        self.state, self.keys, self.out, state.panels = state, task_ids, output_path / run_id, rest["patch_set_path"]
        self.lock = [agent_kwargs, sorted(task_ids), str(output_path), repr(rest)]
        self.check_lock()
        for key in task_ids if state.panels else ():
            if not json.loads((state.panels / key / "manifest.json").read_text()).get("oracle"):
                raise ValueError("the manifest lacks evidence")

    def check_lock(self):
        if not self.out.exists():
            self.out.mkdir(parents=True)
        elif not (self.out / "tb.lock").exists() or json.loads((self.out / "tb.lock").read_text()) != self.lock:
            raise ValueError("not the run that was locked")

    def run(self):
        (self.out / "tb.lock").write_text(json.dumps(self.lock))
        for key in self.keys:
            trial = self.out / key / "trial"
            if not (trial / "results.json").exists():
                shutil.rmtree(trial.parent, ignore_errors=True)
                (trial / "agent-logs").mkdir(parents=True)
                self.state.trials.append(self.run_trial(trial / "agent-logs"))
                (trial / "results.json").touch()  # whatever became of the agent

    def run_trial(self, logs):
        with start_container(user=self.state.user) as container, ThreadPoolExecutor() as pool:
            container.exec_run(["chown", self.state.user, "/app"], user="root")
            run_shell(container, "mkdir agent-tests")
            agent, session = self.agent(**self.arguments), SimpleNamespace(container=container)
            agent.system_prompt_mode, agent.system_prompt = "replace", "Write tests."
            future = pool.submit(agent.perform_task, instruction="Test solution.py.", session=session, logging_dir=logs)
            result = future.exception() or future.result()
            listing = run_shell(container, "cat solution.py; ls agent-tests")[1]
        return result, listing, json.loads((logs / "trajectory.json").read_text())


@pytest.fixture
def harness(monkeypatch):
    state = SimpleNamespace(trials=[], user="root", panels=None)
    base = SimpleNamespace(BaseAgent=BaseAgent, AgentResult=dict, SystemPromptMode=SimpleNamespace(REPLACE="replace"))
    module = SimpleNamespace(TestBenchHarness=partial(Harness, state))
    monkeypatch.setitem(sys.modules, "testprism.agents.base_agent", base)
    monkeypatch.setitem(sys.modules, "testprism.harness.testbench_harness", module)
    return state


def set_evidence(dataset, key, oracle):
    path = dataset / "patch_sets" / key / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"oracle": oracle}))


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Of the two tasks, demo/clamp passes for one of the benchmark's own."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    write_dataset([create_clamp_task(), create_clamp_task(task_id="demo/again")], tmp_path / "data")
    set_evidence(tmp_path / "data", "demo/clamp", {"f2p_tests": ["verifier"]})
    (tmp_path / "strategy.yaml").write_text("semantic_review: false\ndifferential_steps: 0\n")
    fixed = [tmp_path / "data", "--strategy", tmp_path / "strategy.yaml", "--out", tmp_path / "out"]
    fixed += ["--model", "anthropic/claude-opus-4-6", "--option", "pairs=1"]

    def run_launcher(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            testprism.app([str(argument) for argument in (*fixed, *arguments)])
        return exit_info.value.code

    return run_launcher


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_agent_writes_a_suite_and_leaves_the_source_unchanged(harness, launch, user):
    harness.user = user
    with LoopbackProvider(ScriptedModel()) as provider:
        assert launch("--budget-usd", 5, "--task", "demo/clamp", "--option", f"api_base={provider.url}") == 0
    ((result, listing, trajectory),) = harness.trials
    assert harness.panels.name == "patch_sets"
    assert listing.startswith(CLAMP["initial"]) and "run-tests.sh" in listing
    assert result["total_output_tokens"] == provider.billed.output_tokens
    assert (trajectory["extra"]["status"], trajectory["extra"]["pairs"]) == ("provisional", 1)


def test_launcher_reruns_a_capped_trial_with_a_new_budget(harness, launch, tmp_path, capsys):
    prices = "prices={input: 1, output: 1, above: {200000: {input: 2, output: 2}}}"  # keys that JSON turns into text
    with LoopbackProvider(ScriptedModel()) as provider:
        same = ["--task", "demo/clamp", "--option", f"api_base={provider.url}", "--option", prices]
        assert [launch("--budget-usd", usd, *same) for usd in (0, 5, 5)] == [3, 0, 0]
        assert [type(result) for result, _, _ in harness.trials] == [BudgetExceededError, dict]
        (tmp_path / "strategy.yaml").write_text("differential_steps: 0\n")
        assert launch("--budget-usd", 5, *same) == 2
    assert "not the run that was locked" in capsys.readouterr().err
    assert (tmp_path / "out/rsi/demo/clamp/trial/results.json").exists()


def test_launcher_removes_the_directory_of_a_refused_run(harness, launch, tmp_path):
    set_evidence(tmp_path / "data", "demo/clamp", {})
    assert launch("--budget-usd", 1, "--task", "demo/clamp") == 2
    assert not (tmp_path / "out/rsi").exists()


def test_launcher_omits_panels_without_evidence(harness, launch, capsys):
    assert launch("--budget-usd", 0, "--task", "demo/again") == 3
    assert harness.panels is None and "reference alone" in capsys.readouterr().err


def test_write_suite_wraps_a_custom_entry_script_for_a_terminal(harness):
    from rsi.export.testprism_agent import _TestPrismSandbox

    with start_container() as container:
        sandbox = _TestPrismSandbox(lambda command: run_shell(container, command), "/app")
        sandbox.write_suite({"run-tests.sh": 'read line; printf "unended$line"; exit 7'})
        output = run_shell(container, "echo typed | bash /app/agent-tests/run-tests.sh; echo status=$?")[1]
    assert output.splitlines() == ["unended", "status=7"]


def test_trials_share_one_budget(launch, tmp_path):
    """A call costs $1, and the cap is $1.50."""
    request = ModelRequest(messages=({"role": "user", "content": "Hello"},), max_tokens=1000)
    with LoopbackProvider([ProviderReply("Hello", usage=TokenUsage(input_tokens=9, output_tokens=1000))]) as provider:
        options = {"strategy": tmp_path / "strategy.yaml", "budget_usd": 1.5, "api_base": provider.url}
        options["prices"] = {"input": 0, "output": 1000}
        first, second = (
            HarnessTrial(TrialOptions.pop_from_arguments("anthropic/claude-opus-4-6", dict(options))) for _ in range(2)
        )
        first.model.complete(request)
        with pytest.raises(BudgetExceededError):
            second.model.complete(request)
    assert (provider.received, first.model.usage.usd) == (1, pytest.approx(1))


@pytest.mark.parametrize("key", ["demo/clamp", "group/demo/clamp"])
def test_agent_spends_nothing_after_the_task_timeout(harness, launch, tmp_path, key):
    tasks = tmp_path / "data/verified_tasks/test"
    shutil.copytree(tasks / "demo", tasks / "group/demo")
    config = tasks / key / "task.yaml"
    config.write_text(config.read_text().replace("max_agent_timeout_sec: 3600", "max_agent_timeout_sec: 0.001"))
    with LoopbackProvider(ScriptedModel()) as provider:
        assert launch("--budget-usd", 5, "--task", key, "--option", f"api_base={provider.url}") == 0
    assert (provider.received, harness.trials[0][2]["extra"]["status"]) == (0, "no_suite")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--option", "pears=2"], "no such option"),
        (["--model", "simulated"], "real model"),
        (["--task", "demo/again", "--task", "demo/clamp"], "no panel"),
        (["--task", "clamp"], "no task with the key"),
        (["--run-id", "my run"], "--run-id"),
        (["--concurrency", "0"], "--concurrency"),
    ],
)
def test_launcher_exits_2_for_a_bad_setting(launch, capsys, arguments, message):
    assert launch("--budget-usd", 1, *arguments) == 2
    assert message in capsys.readouterr().err


def test_harness_sandbox_restores_the_container_after_each_job():
    with start_container() as container:
        run_shell(
            container, "mkdir -p 'a b/c' && echo 1 > 'a b/c/-d' && echo 2 > gone && ln -s gone link && chmod 700 gone"
        )
        before = run_shell(container, STATE)
        sandbox = HarnessSandbox(lambda command: run_shell(container, command), "/app", unset=["PASSED_ON"])
        large = os.urandom(100_000).hex()
        program = Program(changes={"gone": None, "large": large, "given": "x"})
        command = (
            "echo $PASSED_ON; wc -c < large; ls gone; rm -r 'a b' link; echo y > given; echo new > -n; touch large; "
            "printf '\\0\\377' > binary; sleep 500 & exit 124"
        )
        result = sandbox.run(
            VIEW.create_job(program, ShellCommand(command=command), keep_changes=True, collect=("solution.py", "no"))
        )
        assert (result.ended, result.exit_code) == ("exit", 124)
        assert result.output.startswith("\n200000\nls: cannot access 'gone'")
        assert result.changes == {
            "a b": None,
            "a b/c": None,
            "a b/c/-d": None,
            "link": None,
            "given": "y\n",
            "-n": "new\n",
        }
        assert result.collected == {"solution.py": CLAMP["initial"]}

        suite = {"test_a.py": "import solution\ndef test_a():\n    assert 0\n"}
        checks = sandbox.run(
            VIEW.create_job(INITIAL_PROGRAM, PytestCommand(arguments=("agent-tests",)), suite=suite)
        ).checks
        assert [(name, check.passed) for name, check in checks.items()] == [("agent-tests/test_a.py::test_a", False)]
        assert (
            sandbox.run(VIEW.create_job(INITIAL_PROGRAM, ShellCommand(command="rm -r /app; sleep 9"), timeout=1)).ended
            == "timeout"
        )
        assert run_shell(container, STATE) == before
        assert "500" not in run_shell(container, "cat /proc/[0-9]*/cmdline")[1]
