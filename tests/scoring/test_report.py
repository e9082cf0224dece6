import json

import pytest

from rsi.core.errors import InputError
from rsi.sandbox.protocol import Environment
from rsi.scoring.coverage import SuiteCoverage, measure_coverage
from rsi.scoring.report import score_suites
from rsi.scoring.suite_io import write_suite
from rsi.tasks.suite import Suite
from tests.support.clamp_task import (
    ABOVE,
    BELOW,
    CORRECT_SUITE,
    REFERENCE,
    create_clamp_task,
    create_scripted_task,
    create_suite,
)


def test_score_suites_reports_rates_and_missing_and_broken_tasks(sandbox, tmp_path):
    good, weak, absent, broken = (create_clamp_task(name) for name in ("a/good", "a/weak", "b/absent", "b/broken"))
    broken = broken.replace(view=broken.view.model_copy(update={"environment": Environment(tools=("no-such-tool",))}))
    write_suite(tmp_path, good.id, CORRECT_SUITE)
    write_suite(tmp_path, weak.id, create_suite(ABOVE))
    progress_calls = []
    tasks = [good, weak, absent, broken]
    report = score_suites(sandbox, tasks, tmp_path, coverage=True, progress=lambda *step: progress_calls.append(step))
    actual = json.loads(report.model_dump_json())
    expected = {"tasks": 3, "joint_success": 1 / 3, "reference_acceptance": 2 / 3, "valid_acceptance": 2 / 3}
    expected |= {"invalid_rejection": 1 / 2, "harmonic_mean": 4 / 7, "errors": 6}
    expected |= {"entry_coverage": (1 + 4 / 6) / 2, "entry_coverage_tasks": 2}
    assert {key: actual[key] for key in expected} == pytest.approx(expected)
    assert actual["per_task"]["a/weak"]["invalid_rejection"] == 0.5
    assert actual["per_task"]["b/absent"]["change_coverage"] is None
    assert actual["missing"] == ["b/absent"]
    assert list(actual["broken"]) == ["b/broken"] and "no-such-tool" in actual["broken"]["b/broken"]
    assert progress_calls[-1] == (4, 4)


def test_score_suites_rejects_directory_without_suites(sandbox, tmp_path):
    with pytest.raises(InputError, match=r"belongs in .*demo__clamp/agent-tests"):
        score_suites(sandbox, [create_clamp_task()], tmp_path)
    with pytest.raises(InputError, match="no such directory"):
        score_suites(sandbox, [create_clamp_task()], tmp_path / "absent")


@pytest.mark.parametrize("task", [create_clamp_task(), create_scripted_task()], ids=["files", "script"])
def test_measure_coverage_counts_removed_and_added_lines(sandbox, task):
    # Of the stub's one line and the reference's five, this runs the stub's and two. The `def` line is an entry line.
    assert measure_coverage(sandbox, task, create_suite(BELOW)) == SuiteCoverage(
        change_coverage=3 / 6, entry_coverage=3 / 6
    )


def test_measure_coverage_requires_only_lines_that_verifier_executes(sandbox):
    task = create_clamp_task(verifier=f"assert {BELOW}")
    assert measure_coverage(sandbox, task, create_suite(BELOW)) == SuiteCoverage(change_coverage=1, entry_coverage=0.5)


def test_measure_coverage_traces_custom_entry_script(sandbox):
    suite = Suite.from_files({"run-tests.sh": f"python3 -c 'from solution import *; assert {BELOW}'"})
    assert measure_coverage(sandbox, create_clamp_task(), suite) == SuiteCoverage(
        change_coverage=0.5, entry_coverage=0.5
    )


def test_measure_coverage_traces_child_process(sandbox):
    child = ["python3", "-c", f"from solution import *; assert {BELOW}"]
    suite = Suite.from_files({"test_a.py": f"import subprocess\ndef test_a(): subprocess.run({child}, check=True)\n"})
    assert measure_coverage(sandbox, create_clamp_task(), suite) == SuiteCoverage(
        change_coverage=0.5, entry_coverage=0.5
    )


def test_score_suites_reports_unrunnable_suite_as_missing(sandbox, tmp_path):
    write_suite(tmp_path, "empty", Suite())
    write_suite(tmp_path, "notes", Suite.from_files({"notes.txt": "none"}))
    report = score_suites(sandbox, [create_clamp_task("empty"), create_clamp_task("notes")], tmp_path)
    assert (report.missing, report.reference_acceptance) == (("empty", "notes"), 0)


def test_measure_coverage_distinguishes_zero_from_undefined(sandbox):
    empty_suite = Suite.from_files({"test_idle.py": "def test_idle(): pass\n"})
    assert measure_coverage(sandbox, create_clamp_task(), empty_suite) == SuiteCoverage(
        change_coverage=0, entry_coverage=0
    )
    only_a_comment = create_clamp_task(initial=REFERENCE + "# old\n").replace(entries=())
    assert measure_coverage(sandbox, only_a_comment, CORRECT_SUITE) == SuiteCoverage()
