import json
import zipfile

import pytest

from tests.support.cli import run_rsi


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def write_harbor_job(path, trials):
    for index, (task, success) in enumerate(trials):
        result = {
            "task_name": task,
            "task_id": {"path": task},
            "verifier_result": {"rewards": {"reward": bool(success)}},
        }
        result["exception_info"] = {"exception_type": "ApiRateLimitError"} if success is None else None
        write_json(path / f"{task}__{index}" / "result.json", result)
    return write_json(path / "result.json", {"n_total_trials": len(trials)}).parent


def create_inspect_samples(trials):
    return [
        {"id": task, "error": {"message": "503"}, "scores": {}}
        if success is None
        else {"id": task, "scores": {"match": {"value": "C" if success else "I"}}}
        for task, success in trials
    ]


def write_inspect_json(path, trials):
    return write_json(path, {"status": "success", "eval": {}, "samples": create_inspect_samples(trials)})


def write_inspect_archive(path, trials):
    with zipfile.ZipFile(path := path.with_suffix(".eval"), "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", '{"status": "success"}')
        for index, sample in enumerate(create_inspect_samples(trials)):
            archive.writestr(f"samples/{sample['id']}_epoch_{index}.json", json.dumps(sample))
    return path


def create_promptfoo_rows(trials):
    reasons = {True: 0, False: 1, None: 2}
    return [
        {"testIdx": index, "promptIdx": 0, "testCase": {"vars": {"q": task}}}
        | {"success": bool(success), "failureReason": reasons[success]}
        for index, (task, success) in enumerate(trials)
    ]


def write_promptfoo_json(path, trials):
    return write_json(path, {"evalId": "e", "results": {"version": 3, "results": create_promptfoo_rows(trials)}})


def write_promptfoo_lines(path, trials):
    path.write_text("\n".join(map(json.dumps, create_promptfoo_rows(trials))))
    return path


def write_evalplus(path, trials):
    tasks = {}
    for task, success in trials:
        tasks.setdefault(task, []).append({"base_status": "pass", "plus_status": "pass" if success else "timeout"})
    return write_json(path, {"date": "2027-01-01", "eval": tasks})


def write_csv(path, trials):
    path.write_text("task_id,epoch,success\n" + "".join(f"{t},{i},{s}\n" for i, (t, s) in enumerate(trials)))
    return path


def write_swe_report(path, trials, **extra):
    lists = {"resolved_ids": [True], "unresolved_ids": [False, None], "infra_failure_ids": [None]}
    return write_json(path, {key: [t for t, s in trials if s in values] for key, values in lists.items()} | extra)


FAULT_WRITERS = [write_harbor_job, write_inspect_json, write_inspect_archive, write_promptfoo_json]
REPEAT_WRITERS = [*FAULT_WRITERS, write_promptfoo_lines, write_evalplus, write_csv]


def create_trials(success, task_count, repeat_count=1):
    return [(f"task{index}", success) for index in range(task_count) for _ in range(repeat_count)]


@pytest.fixture
def gate(tmp_path):
    return lambda write, old, new, *settings: run_rsi(
        "gate", write(tmp_path / "old", old), write(tmp_path / "new", new), "--json", *settings
    )


@pytest.mark.parametrize("write", [*REPEAT_WRITERS, write_swe_report])
def test_gate_releases_five_wins_in_each_format(gate, write):
    decision = gate(write, create_trials(False, 5), create_trials(True, 5)).json
    assert (decision["wins"], decision["p_value"], decision["released"]) == (5, 1 / 32, True)


@pytest.mark.parametrize("write", REPEAT_WRITERS)
def test_gate_counts_the_repeats_of_a_task_once(gate, write):
    decision = gate(write, create_trials(False, 3, 4), create_trials(True, 3, 4)).json
    assert (decision["wins"], decision["groups"], decision["p_value"], decision["released"]) == (12, 3, 1 / 8, False)


@pytest.mark.parametrize("write", REPEAT_WRITERS)
def test_gate_refuses_unequal_repeat_counts(gate, write):
    result = gate(write, create_trials(False, 3, 1), create_trials(True, 3, 2))
    assert result.status == 2 and "has 1 trials" in result.err


@pytest.mark.parametrize("write", [*FAULT_WRITERS, write_swe_report])
def test_gate_drops_a_task_with_an_infrastructure_fault(gate, write):
    trials = create_trials(True, 20)
    decision = gate(write, [*trials, ("outage", None)], [*trials, ("outage", True)]).json
    assert (decision["pairs"], decision["wins"], len(decision["dropped"])) == (20, 0, 1)


def test_gate_refuses_more_than_five_percent_of_faults(gate):
    result = gate(write_harbor_job, create_trials(None, 6), create_trials(True, 6))
    assert result.status == 2 and "6 of 6 tasks" in result.err


def test_gate_counts_a_task_that_one_swt_report_omits_as_failed(gate):
    decision = gate(write_swe_report, [("a", True), ("b", True)], [("a", True), ("c", True), ("d", True)]).json
    assert (decision["pairs"], decision["wins"], decision["losses"]) == (4, 2, 1)


def test_gate_refuses_swe_reports_of_different_datasets(gate):
    def write(path, trials):
        return write_swe_report(path, trials, incomplete_ids=[])

    result = gate(write, create_trials(True, 1), create_trials(True, 9))
    assert result.status == 2 and "'task1' has no result" in result.err


def test_gate_uses_the_selected_score(gate):
    assert gate(write_evalplus, create_trials(False, 5), create_trials(True, 5), "score=base").json["both"] == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"status": "cancelled", "eval": {}}, "status 'cancelled'"),
        ({"status": "success", "eval": {}, "samples": [{"id": 1, "scores": {"a": {"value": 4}}}]}, "the score 4"),
        (
            {"status": "success", "eval": {}, "samples": [{"id": 1, "scores": {"a": {"value": {"b": 1, "c": 0}}}}]},
            "a.c",
        ),
        ({"results": {"results": [{"promptIdx": 0}, {"promptIdx": 1}]}}, "2 prompts or providers"),
        ({"eval": {"task": [{}]}}, "lacks 'base_status'"),
    ],
)
def test_gate_names_the_cause_for_an_ambiguous_or_malformed_file(gate, content, message):
    result = gate(write_json, content, content)
    assert result.status == 2 and message in result.err


def test_gate_reproduces_the_published_swt_bench_counts(shared_data):
    paths = [shared_data / "result-files" / f"swt-report-{name}.json" for name in ("no-validation", "default")]
    decision = run_rsi("gate", *paths, "--json").json
    assert (decision["wins"], decision["losses"], decision["released"]) == (42, 20, True)
