import gzip
import json
import shutil

import pytest

from rsi.core.errors import InputError
from rsi.tasks.check import check_tasks
from rsi.tasks.formats import json_records
from rsi.tasks.load import load_tasks
from rsi.tasks.task import SourceSpan
from tests.support.docker_engine import skip_unless_ci
from tests.support.sample_tasks import CLAMP, create_clamp_task, write_records

OTHER = CLAMP | {"task_id": "demo/other"}
LINES = f"{json.dumps(CLAMP)}\n{json.dumps(OTHER)}\n"
MBPP = {
    "task_id": 7,
    "text": "Write a function to find the area of a disc.",
    "code": "import math\r\nclass Disc:\r\n  r = 1\r\ndef helper(r):\r\n  return r * r\r\n"
    "def area(disc, scale=1):\r\n  return math.pi * helper(disc.r)",
    "test_list": ["assert math.isclose(area(Disc()), 3.141592653589793)"],
}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.jsonl", ("\n" + LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig")),
        ("a.jsonl", LINES.replace("\\n", "\\r\\n").encode()),
        ("a.jsonl", LINES.replace('"task_id"', '"note": 1, "source": null, "Task_ID"').encode()),
        ("a.JSONL.GZ", gzip.compress(LINES.encode())),
        ("a.json", json.dumps([CLAMP, OTHER], indent=2).encode()),
    ],
    ids=range(6),
)
def test_load_tasks_accepts_encoding_and_layout_variants(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert load_tasks(tmp_path / name).tasks == [create_clamp_task(), create_clamp_task(task_id="demo/other")]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"task_id": ', "line 3: not valid JSON"),
        ("5", "line 2: each record must be a JSON object"),
        ('{"task_id": "a", "TASK_ID": "b"}', "line 2: .* given twice"),
        ("[" * 100_000, "line 2: nested too deeply"),
        (OTHER | {"verifier": " "}, "line 2: verifier: is blank"),
        (OTHER | {"valid": "def clamp(): ..."}, "line 2: valid"),
        (OTHER | {"reference": "\ud800"}, "line 2: reference"),
        ({"task_id": "x", "invalids": []}, "line 2: unknown key 'invalids'; did you mean 'invalid'"),
        ({"task_id": "x"}, "line 2: instruction: Field required"),
        (CLAMP, r"line 2: .* same directory as 'demo/clamp' \(line 1\)"),
        (CLAMP | {"task_id": "Demo__clamp"}, "line 2: .* same directory"),
        *((CLAMP | {"task_id": bad}, "line 2: the task id") for bad in ("..", "/etc", "a\\b", "a\0", "x" * 300)),
    ],
    ids=range(16),
)
def test_load_tasks_reports_line_of_invalid_record(tmp_path, second, message):
    path = tmp_path / "tasks.jsonl"
    path.write_text(f"{json.dumps(CLAMP)}\n{second if isinstance(second, str) else json.dumps(second)}\n")
    with pytest.raises(InputError, match=rf"tasks\.jsonl, {message}"):
        load_tasks(path)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b"\n", "holds no tasks"),
        ("a.jsonl", LINES.encode("utf-16"), "not UTF-8"),
        ("a.json", b"[" + json.dumps(CLAMP).encode(), "not closed"),
        ("a.gz", gzip.compress(LINES.encode())[:-20], "ended before"),
        ("a.gz", gzip.compress(b" " * 20_000), "larger than the limit"),
    ],
    ids=range(5),
)
def test_load_tasks_rejects_invalid_file(tmp_path, monkeypatch, name, data, message):
    monkeypatch.setattr(json_records, "MAX_BYTES", 10_000)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        load_tasks(tmp_path / name)


def test_load_tasks_requires_only_allowed_packages_for_whole_file(tmp_path):
    importing = OTHER | {"verifier": "import os, numpy as np\nfrom nunpy import x\n", "invalid": ["import sympy"]}
    tasks = load_tasks(write_records(tmp_path / "a.jsonl", CLAMP, importing)).tasks
    assert [task.view.environment.requirements for task in tasks] == [("numpy",), ("numpy",)]


def test_build_function_task_derives_source_checks_and_entries():
    task = create_clamp_task()
    assert (task.source, task.checks, task.view.focus) == ("demo", 3, ("solution.py",))
    assert task.entries == (SourceSpan(path="solution.py", start=1, end=2),)


def test_load_tasks_exposes_mbpp_signature_but_not_solution(tmp_path, sandbox):
    loaded = load_tasks(write_records(tmp_path / "a.jsonl", MBPP, MBPP | {"task_id": 8, "code": "def ("}))
    (task,) = loaded.tasks
    assert (task.id, task.source, list(loaded.refused)) == ("Mbpp/7", "Mbpp", ["Mbpp/8"])
    assert "def area(disc, scale=1):" in task.view.instruction
    assert "class Disc" in task.view.files["solution.py"]
    assert not any(word in task.view.model_dump_json() for word in ("3.14", "helper", "math"))
    assert "import math" in task.verifier.tests["verifier.py"]
    assert check_tasks(sandbox, [task]).usable == 1


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("panels.jsonl.gz", 250),
        ("benchmarks/HumanEval.jsonl.gz", 164),
        ("benchmarks/mbpp.jsonl", 974),
        ("benchmarks/sanitized-mbpp.json", 427),
    ],
)
def test_load_tasks_reads_public_benchmarks(shared_data, isolated, name, count):
    tasks = load_tasks(shared_data / name).tasks
    assert len(tasks) == count
    assert all(task.entries and task.source in ("HumanEval", "Mbpp") for task in tasks)
    assert check_tasks(isolated, [tasks[2], tasks[-1]]).problems == {}


@pytest.mark.parametrize("language", ["python", "js", "java", "cpp", "go", "rust"])
def test_check_tasks_accepts_humanevalpack_with_real_toolchain(shared_data, isolated, language):
    loaded = load_tasks(shared_data / f"benchmarks/humanevalpack-{language}.jsonl.gz")
    task = loaded.tasks[0]
    assert len(loaded.tasks) + len(loaded.refused) == 164
    assert (task.group, len(task.invalid)) == ("HumanEval/0", 1)
    if missing := [tool for tool in task.view.environment.tools if not shutil.which(tool)]:
        skip_unless_ci(f"needs {missing[0]}: run `. .ci/harbor` first")
    assert check_tasks(isolated, [task]).problems == {}
