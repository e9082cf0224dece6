import json

import pytest

from tests.support.cli import run_rsi

PAIRS = [(1, 1)] * 46 + [(0, 0)] * 40 + [(0, 1)] * 12 + [(1, 0)] * 2
OLD, NEW = ([(f"Task/{number}", pair[side]) for number, pair in enumerate(PAIRS)] for side in (0, 1))


def format_results(rows, header="task_id,success", separator=",", values=("0", "1"), end="\n"):
    return end.join([header, *(f"{task}{separator}{values[success]}" for task, success in rows)]) + end


def run_gate(tmp_path, old, new, *settings):
    for name, text in (("old", old), ("new", new)):
        (tmp_path / name).write_bytes(text.encode())
    return run_rsi("gate", tmp_path / "old", tmp_path / "new", "--json", *settings)


@pytest.mark.parametrize(
    "text",
    [
        format_results(NEW),
        format_results(NEW[::-1], values=("FALSE", "TRUE")),
        "\ufeff" + format_results(NEW, " Task ID ;SUCCESS", ";", ("0,0", "1,0"), "\r\n\r\n"),
        "Results of the new agent\n\n" + format_results(NEW, '"task_id"\t"success"', "\t", ("0.0", "1.0")) + "\t\n",
        "\n".join(json.dumps({"Task_ID": task, "success": bool(success)}) for task, success in NEW),
        json.dumps([{"task_id": task, "success": float(success)} for task, success in NEW], indent=1),
        format_results(NEW, "instance_id,resolved", values=("FAIL", "Pass")),
        "\n".join(json.dumps({"task_id": task, "result": "any", "passed": bool(success)}) for task, success in NEW),
        format_results(NEW, "task_id,success,log").replace("Task/0,1", f"Task/0,1,{'x' * 200_000}"),
    ],
    ids=range(9),
)
def test_gate_reproduces_the_paper_result_for_each_file_format(tmp_path, text):
    decision = run_gate(tmp_path, format_results(OLD), text).json
    assert [decision[key] for key in ("pairs", "both", "neither", "wins", "losses")] == [100, 46, 40, 12, 2]
    assert (round(decision["p_value"], 6), decision["alpha"], decision["released"]) == (0.006470, 0.05, True)


def test_gate_exits_0_without_a_release(tmp_path):
    swapped = run_gate(tmp_path, format_results(NEW), format_results(OLD))
    assert swapped.json["released"] is False
    assert all(text in swapped.err for text in ("significantly worse", "old: 58 of 100", "new: 48 of 100"))
    assert run_gate(tmp_path, format_results(OLD), format_results(NEW), "gate.alpha=0.001").json["released"] is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_results([*NEW, NEW[0]]), "new: line 102: task 'Task/0' is already at line 2"),
        (format_results(NEW[1:]), "old: line 2: task 'Task/0' has no result in"),
        (format_results(NEW, values=("0", "0.5")), "new: line 2: success is '0.5'"),
        (format_results(NEW, values=("0", "")), "new: line 2: success is ''"),
        (format_results(NEW, values=("0", "1,0")), "new: line 2: has more cells than the header"),
        (format_results(NEW, "task_id,success,Success", values=("0,0", "1,0")), "success is given twice"),
        (format_results(NEW, "id,ok"), "new: has no header"),
        ('{"task_id": "a", "success": true}\n{"task_id":', "line 2"),
        ("[" * 100_000 + "]" * 100_000, "nested too deeply"),
        ("task_id,success\n", "holds no results"),
        (
            format_results(NEW, "task_id,passed,resolved", values=("0,0", "1,0")),
            "no value called success, only task_id, passed",
        ),
        (format_results(NEW).replace("Task/", "task_"), "no id is in both files; that one has ids such as 'task_0'"),
    ],
    ids=range(12),
)
def test_gate_names_ambiguous_duplicate_or_unpaired_rows(tmp_path, text, message):
    result = run_gate(tmp_path, format_results(OLD), text)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def format_scores(rows, caught):
    fields = {task: {"joint_success": None, "reference_acceptance": bool(ok), "caught": caught} for task, ok in rows}
    return json.dumps({"tasks": len(rows), "per_task": fields})


def test_gate_does_not_release_suites_that_catch_less(tmp_path):
    assert run_gate(tmp_path, format_scores(OLD, 3), format_scores(NEW, 3)).json["released"] is True
    weaker = run_gate(tmp_path, format_scores(OLD, 3), format_scores(NEW, 1)).json
    assert (weaker["objective"], weaker["wins"], weaker["released"]) == ("reference_acceptance", 12, False)


def test_gate_escapes_control_characters_in_paths(tmp_path):
    result = run_rsi("gate", tmp_path / "\x1b[2J[red]", tmp_path)
    assert "\x1b" not in result.err
    assert "[2J[red]: No such file" in result.err


def test_gate_normalizes_unicode_task_ids(tmp_path):
    for name, task in (("old.csv", "caf\u00e9"), ("new.csv", "cafe\u0301")):
        (tmp_path / name).write_text(f"task_id,success\n{task},1\n", encoding="utf-8")
    assert run_rsi("gate", tmp_path / "old.csv", tmp_path / "new.csv", "--json").json["both"] == 1


def format_csv(header, rows):
    return "\n".join([f"task_id,{header}", *(f"t{index},{row}" for index, row in enumerate(rows))])


def test_gate_selects_tasks_for_the_weaker_check_by_reference_accepted_or_else_success(tmp_path):
    old, new = ["1,5,1"] * 6 + ["0,0,1"] * 30, ["1,3,1"] * 36
    for column, released in (("other", False), ("reference_accepted", True)):
        header = f"success,caught,{column}"
        assert run_gate(tmp_path, format_csv(header, old), format_csv(header, new)).json["released"] is released


def test_gate_reads_the_reference_verdict_from_score_output(tmp_path):
    def format_report(rows):
        per_task = {
            f"t{index}": {"reference_acceptance": success, "caught": caught, "outcome": {"reference": verdict}}
            for index, (success, caught, verdict) in enumerate(rows)
        }
        return json.dumps({"per_task": per_task})

    old, new = (
        [(True, 5, "pass"), (False, 0, "fail"), (False, 0, "fail")],
        [(False, 0, "pass"), *[(True, 5, "pass")] * 2],
    )
    assert run_gate(tmp_path, format_report(old * 6), format_report(new * 6)).json["weaker_p_value"] == 0.5**6


@pytest.mark.parametrize(("group", "group_count", "p_value"), [("t0", 1, 0.5), ("", 6, 0.5**6)])
def test_gate_counts_a_group_once(tmp_path, group, group_count, p_value):
    decision = run_gate(tmp_path, format_csv("success", "0" * 6), format_csv("success,group", [f"1,{group}"] * 6)).json
    assert (decision["wins"], decision["groups"], decision["p_value"]) == (6, group_count, p_value)


@pytest.mark.parametrize(
    ("row", "message"),
    [("1,b,1", "new: line 2: task 't0' has group 'b', but 'a' in"), ("1,a,maybe", "reference_accepted is 'maybe'")],
)
def test_gate_refuses_a_conflicting_group_or_invalid_reference_accepted(tmp_path, row, message):
    result = run_gate(
        tmp_path, format_csv("success,group", ["0,a"]), format_csv("success,group,reference_accepted", [row])
    )
    assert result.status == 2
    assert message in result.err


def test_gate_check_exits_with_1_unless_released(tmp_path):
    assert run_gate(tmp_path, format_results(OLD), format_results(NEW), "--check").status == 0
    assert run_gate(tmp_path, format_results(NEW), format_results(OLD), "--check").status == 1
    assert run_gate(tmp_path, format_results(NEW), format_results(OLD)).status == 0
