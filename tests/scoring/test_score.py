import pytest

from rsi.sandbox.protocol import JobResult, Script
from rsi.scoring.failure_classification import classify_failure, describe_failure
from rsi.scoring.fallback_mutants import get_fallback_mutants
from rsi.scoring.score import score
from rsi.tasks.suite import Suite
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import Program
from tests.support.clamp_task import (
    ABOVE,
    BELOW,
    CORRECT_SUITE,
    INSIDE,
    SIGNATURE,
    RecordingSandbox,
    create_clamp_task,
    create_scripted_task,
    create_suite,
)

TASK = create_clamp_task()


def create_shell_suite(text):
    return Suite.from_files({"run-tests.sh": text})


def test_score_returns_expected_verdicts_for_correct_suite(sandbox):
    outcome = score(sandbox, TASK, CORRECT_SUITE)
    assert (outcome.initial, outcome.reference) == ("fail", "pass")
    assert (outcome.valid, outcome.invalid, outcome.mutants) == (("pass",) * 2, ("fail",) * 2, ())
    assert outcome.joint_success
    assert (outcome.failure, outcome.evidence) == (None, ())


@pytest.mark.parametrize(
    ("suite", "failure", "expected_text", "run_count"),
    [
        (create_suite("clamp(5, 0, 3) == 5"), "faulty_check", "rejected the reference", 1),
        (create_suite("clam(5, 0, 3) == 3"), "execution_logic", "NameError", 1),
        (create_suite("clamp(5) == 3"), "execution_logic", "TypeError", 1),
        (Suite.from_files({"test_a.py": "import nowhere\n"}), "execution_logic", "nowhere", 1),
        (Suite.from_files({"test_a.py": ""}), "execution_logic", "no tests ran", 1),
        (Suite.from_files({"a/test_a.py": "", "b/test_a.py": ""}), "execution_logic", "import file mismatch", 1),
        (
            Suite.from_files({"test_a.py": "from solution import *\nassert clamp(5, 0, 3) == 5\n"}),
            "faulty_check",
            "== 5",
            1,
        ),
        (create_shell_suite("no-such-runner"), "execution_logic", "not found", 1),
        (create_shell_suite(""), "coverage_gap", "accepted the initial program", 2),
        (create_suite(ABOVE), "coverage_gap", "accepted an invalid program", 3),
        (create_suite(BELOW, ABOVE, "repr(clamp(2, 0, 3)) == '2'"), "faulty_check", "rejected a valid program", 6),
    ],
)
def test_score_keeps_failure_class_and_evidence_after_early_stop(sandbox, suite, failure, expected_text, run_count):
    recorder = RecordingSandbox(sandbox)
    complete, early = score(sandbox, TASK, suite), score(recorder, TASK, suite, until="joint_success")
    assert len(recorder.jobs) == run_count
    assert not early.joint_success and not complete.joint_success
    assert early.failure == complete.failure == failure
    assert early.evidence == complete.evidence[:1]
    assert expected_text in early.evidence[0]
    assert early.failure_summary == complete.failure_summary and "\n" not in early.failure_summary
    assert None not in (complete.initial, *complete.valid, *complete.invalid)


def test_score_runs_ten_jobs_for_reference_acceptance(sandbox):
    recorder = RecordingSandbox(sandbox)
    outcome = score(recorder, TASK, create_suite(INSIDE), until="reference_acceptance")
    assert outcome.reference_acceptance and outcome.failure is None
    assert len(recorder.jobs) == 10
    assert outcome.invalid == (None, None)


@pytest.mark.parametrize("suite", [Suite(), Suite.from_files({"notes.txt": "none"})])
def test_score_returns_error_verdicts_without_suite(sandbox, suite):
    outcome = score(sandbox, TASK, suite)
    assert {outcome.initial, outcome.reference, *outcome.valid, *outcome.invalid} == {"error"}
    assert outcome.failure == "execution_logic"


def test_score_returns_error_verdict_on_timeout(sandbox):
    task = TASK.replace(view=TASK.view.model_copy(update={"timeout": 0.5}))
    hanging_suite = create_shell_suite("grep -q NotImplemented solution.py && sleep 60; true")
    outcome = score(sandbox, task, hanging_suite, until="reference_acceptance")
    assert (outcome.initial, outcome.failure, outcome.reference_acceptance) == ("error", "execution_logic", False)


def test_score_classifies_script_failure_as_infrastructure(sandbox):
    outcome = score(sandbox, TASK.replace(reference=Program(script=Script(text="exit 1"))), CORRECT_SUITE)
    assert (outcome.reference, outcome.failure) == ("error", "infrastructure")


def test_score_sends_one_program_and_no_verifier_per_job(sandbox):
    recorder = RecordingSandbox(sandbox)
    score(recorder, create_clamp_task(verifier="assert clamp(9, 0, 1) == 1  # hidden"), CORRECT_SUITE)
    jobs = [job for job in recorder.jobs if job.suite]
    assert len(jobs) == 10
    for job in jobs:
        serialized = job.model_dump_json()
        assert serialized.count("def clamp") == 1
        assert "hidden" not in serialized and "valid" not in serialized


@pytest.mark.parametrize(
    "task", [create_clamp_task(valid=(), invalid=()), create_scripted_task()], ids=["files", "script"]
)
def test_score_uses_fallback_mutants_without_panel(sandbox, task):
    programs = get_fallback_mutants(sandbox, task)
    assert len(programs) == 5
    assert not any(run_verifier(sandbox, task, program).passed for program in programs)
    strong, weak = score(sandbox, task, CORRECT_SUITE), score(sandbox, task, create_suite(f"{INSIDE} or True"))
    assert strong.reference_acceptance and weak.reference_acceptance
    assert strong.caught == 5 > weak.caught
    assert not strong.joint_success
    assert score(sandbox, task, create_shell_suite("exit 1")).caught == 0
    assert score(sandbox, task, Suite()).mutants == ("error",) * 5
    assert score(sandbox, task, CORRECT_SUITE, until="reference_acceptance").mutants == ()


def test_get_fallback_mutants_is_empty_if_reference_fails(sandbox):
    assert (
        get_fallback_mutants(sandbox, create_clamp_task(reference=SIGNATURE + "    return x + 1\n", invalid=())) == ()
    )


@pytest.mark.parametrize(
    "output",
    [
        "ok  \tsolution\t{}s",
        "--- FAIL: TestClamp ({}s)",
        "test result: FAILED. 0 passed; 1 failed; finished in {}s",
        "# duration_ms {}",
        "✖ clamps ({}ms)",
    ],
)
def test_describe_failure_omits_durations(output):
    first, second = (JobResult(ended="exit", exit_code=1, output=output.format(time)) for time in ("0.01", "12.34"))
    assert describe_failure("valid", first) == describe_failure("valid", second)


@pytest.mark.parametrize(
    ("exit_code", "output", "expected"),
    [
        (0, "1 passed", "The suite accepted the reference."),
        (1, "", "The suite rejected the reference."),
        (1, "E   assert 1 == 2\n1 failed", "The suite rejected the reference. assert 1 == 2"),
        (1, "first\nlast", "The suite rejected the reference. last"),
    ],
)
def test_describe_failure_summarizes_output_in_one_line(exit_code, output, expected):
    result = JobResult(ended="exit", exit_code=exit_code, output=output)
    assert describe_failure("reference", result).summary == expected


@pytest.mark.parametrize(
    ("output", "failure"),
    [
        ("test.cpp:3:5: error: 'clam' was not declared in this scope", "execution_logic"),
        ("SolutionTest.java:4: error: cannot find symbol", "execution_logic"),
        ("error[E0425]: cannot find function `clam`", "execution_logic"),
        ("FAIL\tsolution [build failed]", "execution_logic"),
        ("Error: Cannot find module './solutoin'", "execution_logic"),
        ("test.cpp:7: int main(): Assertion `clamp(5, 0, 3) == 5' failed.", "faulty_check"),
    ],
)
def test_classify_failure_distinguishes_build_error_from_faulty_check(output, failure):
    assert classify_failure("reference", JobResult(ended="exit", exit_code=1, output=output)) == failure
