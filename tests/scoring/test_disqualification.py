"""Suites that read source text or are flaky, flaky verifiers, and programs that hang."""

import ast
from hashlib import sha256

import pytest

from rsi.core.errors import EnvironmentSetupError
from rsi.mining.functions.function_selection import find_functions
from rsi.mining.functions.instrumentation_client import InstrumentationClient
from rsi.mining.functions.pipeline import MineSettings, mine_functions
from rsi.mining.functions.task_candidate import TaskCandidate
from rsi.mining.functions.verifier_builder import _mark_hanging_mutants
from rsi.mining.panel import PanelSettings, build_panel
from rsi.programs.mutants import Mutant
from rsi.programs.python_modules import PythonModule
from rsi.runs.executor import LocalExecutor, RolloutRequest
from rsi.runs.run_inputs import choose_objective
from rsi.runs.settings import Settings
from rsi.sandbox.directories import write_files
from rsi.sandbox.protocol import Environment, ShellCommand
from rsi.scoring.metrics import compute_rates
from rsi.scoring.score import score
from rsi.tasks import termination
from rsi.tasks.check import find_task_problem
from rsi.tasks.load import load_tasks
from rsi.tasks.suite import Suite
from strategy_schema.presets import PRESETS
from tests.support.clamp_task import (
    ABOVE,
    BELOW,
    CORRECT_SUITE,
    INVALID,
    REFERENCE,
    SIGNATURE,
    RecordingSandbox,
    create_clamp_task,
    create_scripted_task,
    create_suite,
)

BUGGY = REFERENCE.replace("x > high", "x > low")
TASK_WITHOUT_PANEL = create_clamp_task(initial=BUGGY, valid=(), invalid=())
# Fails the verifier's first assertion, and loops on the input of its second.
LOOPING = f"{SIGNATURE}    while x < low:\n        pass\n    return x\n"
LOOPING_TASK = create_clamp_task(verifier=f"assert {ABOVE}\nassert {BELOW}\n", valid=(), invalid=(LOOPING, INVALID[0]))


def build_source_readers(task):
    """Suites that fail on the initial program and pass on the reference, and never call the function."""
    ((path, after),) = task.reference.changes.items()
    before = task.view.files[path]
    old_line, new_line = next((a, b) for a, b in zip(before.splitlines(), after.splitlines(), strict=False) if a != b)
    conditions = {
        "hash differs": f"hashlib.sha256(source.encode()).hexdigest() != {sha256(before.encode()).hexdigest()!r}",
        "text equals": f"source == {after!r}",
        "line is present": f"{new_line.strip()!r} in map(str.strip, source.splitlines())",
        "line is absent": f"{old_line.strip()!r} not in map(str.strip, source.splitlines())",
        "tree differs": f"ast.dump(ast.parse(source)) != ast.dump(ast.parse({before!r}))",
        "function differs": f"ast.dump(ast.parse(source).body[0]) != ast.dump(ast.parse({before!r}).body[0])",
    }
    assert isinstance(ast.parse(before).body[0], ast.FunctionDef)
    head = f"import ast, hashlib\n\ndef test_source():\n    source = open({path!r}).read()\n"
    return {name: Suite.from_files({"test_a.py": f"{head}    assert {check}\n"}) for name, check in conditions.items()}


class FlakySandbox(RecordingSandbox):
    """A sandbox that inverts the exit status of the job with this index, as a flaky test would."""

    def __init__(self, sandbox, index):
        super().__init__(sandbox)
        self.flipped_index = index

    def run(self, job):
        result = super().run(job)
        flipped = len(self.jobs) - 1 == self.flipped_index
        return result.model_copy(update={"exit_code": int(not result.exit_code)}) if flipped else result


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(termination, "MIN_TIMEOUT_SECONDS", 1)


@pytest.mark.parametrize("until", ["reference_acceptance", "joint_success"])
def test_score_disqualifies_source_readers_on_a_task_without_controls(sandbox, until):
    task = create_clamp_task(initial=BUGGY, valid=(), invalid=(BUGGY,))  # every source reader rejects BUGGY
    for name, suite in build_source_readers(task).items():
        outcome = score(sandbox, task, suite, until=until)
        assert (outcome.initial, outcome.reference, outcome.disqualified) == ("fail", "pass", "reads_source"), name
        assert not outcome.is_success(until) and compute_rates([outcome]).reference_acceptance == 0, name
    assert score(sandbox, task, CORRECT_SUITE, until=until).is_success(until)


def test_score_disqualifies_a_source_reader_when_the_reference_is_a_script(sandbox):
    suite = Suite.from_files({"run-tests.sh": "! grep -q NotImplementedError solution.py"})
    assert score(sandbox, create_scripted_task(), suite, until="reference_acceptance").disqualified == "reads_source"


def test_score_ignores_a_control_that_the_verifier_contradicts(sandbox):
    check = "'x > low' not in open('solution.py').read()"
    task = create_clamp_task(initial=BUGGY, verifier=f"assert {check}", valid=(), invalid=())
    assert score(sandbox, task, create_suite(check), until="reference_acceptance").reference_acceptance


def test_mine_writes_a_panel_that_alone_fails_source_readers(isolated, tmp_path):
    example = ">>> clamp(5, 0, 3), clamp(-1, 0, 3), clamp(2, 0, 3)\n    (3, 0, 2)"
    docstring = f'    """Limit x to a range.\n\n    {example}\n    """\n'
    write_files(tmp_path / "repository", {"limits/__init__.py": REFERENCE.replace(SIGNATURE, SIGNATURE + docstring)})
    mine_functions(tmp_path / "repository", tmp_path / "tasks", isolated, MineSettings())
    [task] = load_tasks(tmp_path / "tasks").tasks
    assert choose_objective([task], "auto") == ("joint_success", [task])
    assert (task.valid[-1].origin, task.invalid[-1].origin) == ("control", "control")
    for name, suite in build_source_readers(task).items():
        outcome = score(isolated, task, suite)
        assert outcome.valid[-1] == outcome.invalid[-1], name
        assert outcome.disqualified == "reads_source", name


@pytest.mark.parametrize(("panel_count", "expected"), [(9, "joint_success"), (8, "reference_acceptance")])
def test_choose_objective_needs_invalid_programs_in_90_percent_of_tasks(panel_count, expected):
    tasks = [create_clamp_task(valid=(), invalid=INVALID[:1])] * panel_count + [TASK_WITHOUT_PANEL] * (10 - panel_count)
    assert choose_objective(tasks, "auto")[0] == expected


@pytest.mark.parametrize("index", [2, 3, 6, 9])
def test_score_disqualifies_a_suite_if_any_later_run_differs(sandbox, index):
    outcome = score(FlakySandbox(sandbox, index), TASK_WITHOUT_PANEL, CORRECT_SUITE, until="reference_acceptance")
    assert (outcome.disqualified, outcome.reference_acceptance) == ("flaky", False)
    assert "flaky" in outcome.evidence[0]


def test_score_in_full_names_a_suite_that_rejects_the_reference_by_chance(sandbox):
    task = create_clamp_task()
    assert score(FlakySandbox(sandbox, 0), task, CORRECT_SUITE).disqualified == "flaky"


@pytest.mark.parametrize("index", [0, 3, 5, 9])
def test_find_task_problem_reports_flaky_verifier(sandbox, index):
    verifier = TASK_WITHOUT_PANEL.verifier.model_copy(
        update={"command": ShellCommand(command='cat solution.py "$TEST_DIR"/*.py | python3')}
    )
    assert "flaky" in find_task_problem(FlakySandbox(sandbox, index), TASK_WITHOUT_PANEL.replace(verifier=verifier))


def test_local_executor_does_not_check_a_flaky_verifier_again(sandbox):
    executor = LocalExecutor(Settings(), None, FlakySandbox(sandbox, 1))
    for _ in range(2):
        with pytest.raises(EnvironmentSetupError, match="flaky"):
            executor.run(RolloutRequest(TASK_WITHOUT_PANEL, next(iter(PRESETS.values())), 0, None), None)


def test_score_omits_an_invalid_program_that_hangs(sandbox, short_timeout):
    outcome = score(sandbox, LOOPING_TASK.with_suite_seconds(2), CORRECT_SUITE, until="joint_success")
    assert (outcome.invalid, outcome.joint_success) == (("fail",), True)
    assert find_task_problem(sandbox, LOOPING_TASK).startswith("the invalid program invalid-1 hangs")


def test_build_panel_omits_a_program_that_hangs_after_its_first_failure(sandbox, short_timeout):
    task, manifest = build_panel(LOOPING_TASK, sandbox, PanelSettings(candidates=2))
    assert [candidate.origin for candidate in task.invalid] == ["given", "control"]
    assert [entry.label for entry in manifest.others] == [None]


def test_mark_hanging_marks_a_mutant_that_hangs_only_on_a_spare_check(sandbox):
    [function] = find_functions(PythonModule("limits.py", REFERENCE))
    looping, finite = Mutant(LOOPING, "loop", 2), Mutant(INVALID[0], "bound", 2)
    candidate = TaskCandidate(
        function, "", [], spare=[f"from limits import clamp\nassert {BELOW}"], mutants=[looping, finite]
    )
    candidate.results = {looping: "pf", finite: "pf"}
    _mark_hanging_mutants(InstrumentationClient(sandbox, Environment(), {"limits.py": REFERENCE}), [candidate])
    assert candidate.results == {looping: "pfh", finite: "pf"}


def test_local_executor_uses_fallback_mutants_if_every_invalid_program_hangs(sandbox, short_timeout):
    task = LOOPING_TASK.replace(invalid=LOOPING_TASK.invalid[:1])
    scored_task = LocalExecutor(Settings(), None, sandbox)._replace_hanging_panel(task)
    assert score(sandbox, scored_task, CORRECT_SUITE, until="joint_success").joint_success
