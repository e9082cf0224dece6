import pytest

from rsi.sandbox.protocol import Environment, Script, ShellCommand
from rsi.tasks.check import check_tasks
from rsi.tasks.scripts.grade import output_checks, parse_reward
from rsi.tasks.task import PanelProgram, Verifier
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import Program
from tests.support.sample_tasks import CLAMP, create_clamp_task, create_package_task

EXITS = ["import sys; sys.exit(0)", "import os; os._exit(0)", "raise SystemExit", "exit()"]


@pytest.mark.parametrize("exit_statement", EXITS)
@pytest.mark.parametrize("template", ["{}\n", "def clamp(*_):\n    {}\nsquare = clamp\n"])
@pytest.mark.parametrize("create_task", [create_clamp_task, create_package_task])
def test_run_verifier_fails_program_that_exits_with_status_0(sandbox, create_task, template, exit_statement):
    task = create_task()
    assert not run_verifier(
        sandbox, task, Program(changes={task.view.focus[0]: template.format(exit_statement)})
    ).passed


@pytest.mark.parametrize(("status", "passed"), [(0, True), (1, False)])
def test_run_verifier_uses_verifier_exit_status(sandbox, status, passed):
    task = create_clamp_task(verifier=f"import sys\nsys.exit({status})")
    assert run_verifier(sandbox, task, task.reference).passed is passed


def test_run_verifier_skips_main_block(sandbox):
    task = create_clamp_task(reference=CLAMP["reference"] + "if __name__ == '__main__':\n    input()\n")
    assert run_verifier(sandbox, task, task.reference).passed


def test_run_verifier_returns_failed_tests_and_graded_reward(sandbox):
    task = create_package_task()
    result = run_verifier(sandbox, task, task.invalid[0].program)
    assert (result.passed, result.reward, result.error) == (False, 0.5, False)
    assert [name.rpartition("::")[2] for name in result.failed] == ["test_three"]


def test_run_verifier_returns_error_on_timeout(sandbox):
    task = create_clamp_task()
    task = task.replace(verifier=task.verifier.model_copy(update={"timeout": 0.2}))
    result = run_verifier(sandbox, task, Program(changes={"solution.py": "import time; time.sleep(30)"}))
    assert (result.passed, result.error) == (False, True)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo 1 > reward.txt; exit 3", (True, 1, False)),
        ("""echo 1 > reward.txt; echo '{"reward": 0.5, "style": 1}' > reward.json""", (False, 0.5, False)),
        ("true", (False, 0, True)),
    ],
)
def test_run_verifier_uses_only_reward_file_under_reward_rule(sandbox, command, expected):
    verifier = Verifier(command=ShellCommand(command=f'cd "$LOGS_DIR/verifier"; {command}'), rule="reward")
    result = run_verifier(sandbox, create_clamp_task().replace(verifier=verifier), Program())
    assert (result.passed, result.reward, result.error) == expected


def test_parse_reward_returns_finite_number_or_none():
    texts = ["1.0\n", '{"a": 1, "b": 0}', "", "nan", "{}", '{"reward": null}']
    assert [parse_reward(text) for text in texts] == [1, 0, None, None, None, None]


SUMMARY = "=== short test summary info ===\n"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("\x1b[2K  t.py::A::a \x1b[32mPASSED\x1b[0m [ 50%]\r\nt.py::b XFAIL (why)", {"A::a": True, "b": True}),
        ("c:/t.py::a XPASS\nt.py::b PASSED and more\nFAILED t.py::before_the_summary", {"a": False}),
        (f"{SUMMARY}SKIPPED [1] t.py:3: why\nPASSED t.py::a\nERROR t.py::a - OSError: in - teardown", {"a": False}),
        (f"{SUMMARY}PASSED t.py::a\nERROR u.py - ImportError\nERROR in a log\nFAILED t.py::b[x y]", {"a": True}),
        (f"{SUMMARY}FAILED t.py::a\nagain\n{SUMMARY}PASSED u.py::a", {"a": True}),
        (f"{SUMMARY.upper()}PASSED t.py::a\nt.py::a FAILED", {"a": True}),
        ("3 passed", {}),
    ],
)
def test_output_checks_parses_pytest_like_testprism(output, expected):
    assert output_checks("pytest_output", output) == expected


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ("pass", {"tests": True}),
        ("a.B.c :: PASSED\nd: e: Fail", {"a.B.c": True, "d: e": False}),
        ("[INFO] old: FAILED\nrunning\n</report>[1] a :: PASS\n  at b.C(C.java:7)", {"[1] a": True}),
        ("a :: PASSED\nb :: CRASHED", {}),
        ("", {}),
    ],
)
def test_output_checks_parses_result_list(block, expected):
    output = f"z :: FAILED\nSWEPolyBench results starts here\n{block}\nSWEPolyBench results ends here\n"
    assert output_checks("swepolybench_output", output) == expected


@pytest.mark.parametrize(
    ("rule", "output", "expected"),
    [
        ("swebench", "SWEBench results starts here\n\n PASSED\nSWEBench results ends here", [True]),
        ("swebench", "SWEBench results starts here\nPASSED\nFAILED\nSWEBench results ends here", [False]),
        ("swebench", "SWEBench results starts here\nPASSED\n", []),
        ("mlebench", "MLEBench results starts here\nPASSED\nMLEBench results ends here", [False]),
        ("swelancer", "swe lancer failure, then SWE Lancer Success", [True]),
        ("swelancer", "user_tool completed", [True]),
        ("swelancer", "user_tool completed\nswe lancer failure", [False]),
        ("swelancer", "", [False]),
    ],
)
def test_output_checks_parses_single_result(rule, output, expected):
    assert list(output_checks(f"{rule}_output", output).values()) == expected


def test_check_tasks_reports_each_problem_type(sandbox):
    no_tool = create_clamp_task().view.model_copy(update={"environment": Environment(tools=("no-such-compiler",))})
    unappliable = PanelProgram(name="stale", program=Program(script=Script(text="exit 1")))
    tasks = {
        "": create_clamp_task(),
        "the reference fails the verifier: SyntaxError": create_clamp_task(reference="def ("),
        "the initial program already passes": create_clamp_task(initial=CLAMP["reference"]),
        "the valid program valid-1 fails": create_clamp_task(valid=CLAMP["invalid"]),
        "the invalid program invalid-1 passes": create_clamp_task(invalid=CLAMP["valid"]),
        "the invalid program stale cannot be applied": create_clamp_task().replace(invalid=(unappliable,)),
        "the environment is broken": create_clamp_task().replace(view=no_tool),
    }
    named_tasks, progress_calls = [task.replace(id=problem) for problem, task in tasks.items()], []
    report = check_tasks(sandbox, named_tasks, lambda *counts: progress_calls.append(counts))
    assert (report.tasks, report.usable, progress_calls[-1]) == (7, 1, (7, 7))
    assert all(problem.startswith(expected) for expected, problem in report.problems.items())
    assert check_tasks(sandbox, named_tasks, panel=False).usable == 4
