import hashlib
import json
import os
import re
import subprocess

import pytest
import yaml

from rsi.core.errors import InputError
from rsi.sandbox.directories import read_files, write_files
from rsi.sandbox.protocol import Environment, Service, ShellCommand
from rsi.tasks.check import check_tasks
from rsi.tasks.formats.harbor_writer import write_task
from rsi.tasks.formats.testprism_reader import PARSERS
from rsi.tasks.formats.testprism_writer import write_dataset
from rsi.tasks.load import load_tasks
from rsi.tasks.scripts.grade import output_checks
from rsi.tasks.task import Verifier
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import INITIAL_PROGRAM
from tests.support.docker_engine import get_base_image
from tests.support.sample_tasks import create_clamp_task, create_package_task

TASK = {
    "task.yaml": """# canary
instruction: Write tests for slug.
difficulty: easy
workdir: /testbed/
max_test_timeout_sec: 120
test_entry_inferences:
  language: go
  entries: [{test_id: a, path: slug.go, symbol: Slug, start_line: 3, end_line: 9}]
""",
    "docker-compose.yaml": """
services:
  client:
    build: {context: ., args: [A=1]}
    image: ${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}
    environment: ["TEST_DIR=${T_BENCH_TEST_DIR}"]
    volumes: ["${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}"]
  server:
    build: server
""",
    "Dockerfile": "FROM base\nCOPY . /testbed\n",
    "slug.go": "package slug\n",
    "server/Dockerfile": "FROM base\n",
    "run-tests.sh": "pytest -rA /tests  # hidden\n",
    "tests/test_slug.py": "# hidden\n",
    "solution.sh": "echo own  # hidden\n",
    ".testprism-123": "",
}
SCRIPTS = {"bad": "echo bad\n", "gold": "echo gold\n", "good": "echo good\n"}


def write_panel(root, key, version):
    solutions = [
        {"id": name, "label": "oracle_invalid" if name == "bad" else "oracle_valid", "is_gold": name == "gold"}
        | {"path": f"{name}/solution.sh", "sha256": hashlib.sha256(text.encode()).hexdigest()}
        for name, text in SCRIPTS.items()
    ]
    manifest = {"schema_version": version, "task_key": key, "status": "partial", "solutions": solutions, "oracle": {}}
    files = {f"{name}/solution.sh": text for name, text in SCRIPTS.items()}
    write_files(root / "patch_sets" / key, files | {"manifest.json": json.dumps(manifest)})


@pytest.fixture
def dataset(tmp_path):
    root = tmp_path / "data"
    for key in ("one/slug", "one/x__y", "two/slug"):
        write_files(root / "verified_tasks/test" / key, TASK)
    write_panel(root, "one/slug", 3)
    write_panel(root, "one/x__y", 4)
    return root


def test_load_tasks_reads_complete_dataset(dataset):
    first, second, training = load_tasks(dataset).tasks
    assert [task.id for task in (first, second, training)] == ["one/slug", "one/x__y", "two/slug"]
    assert first.digest == second.digest
    assert [c.program.script.text for c in first.valid + first.invalid] == ["echo good\n", "echo bad\n"]
    assert (first.reference.script.text, training.reference.script.text) == ("echo gold\n", TASK["solution.sh"])
    view = first.view
    assert (view.language, view.timeout, view.environment.workdir, first.entries[0].end) == ("go", 120, "/testbed", 9)
    assert (view.environment.image.args, view.environment.services[0].name) == ({"A": "1"}, "server")
    assert read_files(first.verifier.tests.path).keys() == {"run-tests.sh", "test_slug.py"}


def test_load_tasks_excludes_hidden_files_from_build_context(dataset):
    context = read_files(load_tasks(dataset).tasks[0].view.environment.image.context.path)
    assert context.keys() == {"Dockerfile", "docker-compose.yaml", "slug.go", "server/Dockerfile"}


@pytest.mark.parametrize("part", ["", "verified_tasks", "verified_tasks/test/one", "verified_tasks/test/one/x__y"])
def test_load_tasks_holds_out_test_tasks_for_any_subdirectory(dataset, part):
    tasks = load_tasks(dataset / part).tasks
    assert "one/x__y" in [task.id for task in tasks]
    assert all(task.held_out == bool(task.invalid) == (task.source == "one") for task in tasks)


def test_load_tasks_holds_out_tasks_in_selection_file(dataset):
    (dataset / "benchmark300.json").write_text('{"sources": {"two": {"task_ids": ["slug"]}}}')
    assert [task.id for task in load_tasks(dataset).tasks if task.held_out] == ["two/slug"]
    (dataset / "benchmark300.json").write_text('["in some other shape"]')
    assert [task.id for task in load_tasks(dataset).tasks if task.held_out] == ["one/slug", "one/x__y"]


@pytest.mark.parametrize("part", ["", "verified_tasks/test", "verified_tasks/test/two/slug"])
def test_load_tasks_reads_symlinked_downloads(dataset, tmp_path, part):
    (dataset / "benchmark300.json").write_text('{"sources": {"two": {"task_ids": ["slug"]}}}')
    for path in list(dataset.iterdir()):
        (download := tmp_path / f"download-of-{path.stem}").mkdir()
        path.symlink_to(path.rename(download / path.name))
    loaded = load_tasks(dataset / part)
    assert (loaded.refused, [task.id for task in loaded.tasks if task.held_out]) == ({}, ["two/slug"])


def test_load_tasks_reads_flat_layout(tmp_path):
    write_files(tmp_path / "one__slug", TASK)
    assert [task.id for task in load_tasks(tmp_path).tasks] == ["one/slug"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("bad/solution.sh", "bad", "worse", r"bad/solution\.sh: its SHA-256"),
        ("manifest.json", '"schema_version": 3', '"schema_version": 5', "schema_version"),
        ("manifest.json", '"is_gold": true', '"is_gold": false', "exactly one"),
        ("manifest.json", '"bad/', '"../../', "not a relative path inside"),
    ],
)
def test_load_tasks_names_corrupt_patch_set(dataset, name, old, new, message):
    path = dataset / "patch_sets/one/slug" / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_tasks(dataset)


def test_load_tasks_refuses_solution_yaml(dataset):
    directory = dataset / "verified_tasks/test/two/slug"
    (directory / "solution.sh").rename(directory / "solution.yaml")
    assert "solution.yaml" in load_tasks(dataset).refused["two/slug"]


def test_write_dataset_and_write_task_preserve_digests(dataset, tmp_path):
    tasks = load_tasks(dataset).tasks
    assert write_dataset(tasks, tmp_path / "again") == {}
    reloaded = load_tasks(tmp_path / "again").tasks
    assert [(t.id, t.digest, t.held_out) for t in reloaded] == [(t.id, t.digest, t.held_out) for t in tasks]
    write_task(tasks[0], tmp_path / "harbor")
    (harbor,) = load_tasks(tmp_path / "harbor").tasks
    assert (harbor.digest, harbor.held_out) == (tasks[0].digest, True)


def format_result_block(benchmark, line):
    return f"{benchmark} results starts here\n{line}\n{benchmark} results ends here"


OUTPUTS = {  # a failing one and a passing one
    "pytest": [f"t.py::test_a {status}" for status in ("FAILED", "PASSED")],
    "swebench": [format_result_block("SWEBench", line) for line in ("FAILED", "PASSED")],
    "swelancer": ["swe lancer failure", "swe lancer success"],
    "mlebench": [format_result_block("MLEBench", line) for line in ("SOME TESTS FAILED", "ALL TESTS PASSED")],
    "sweperf": [format_result_block("SWE-Perf", line) for line in ("FAILED", "PASSED")],
    "swepolybench": [
        format_result_block("SWEPolyBench", f"a :: {status}\nb :: PASSED") for status in ("FAILED", "PASSED")
    ],
}


def create_task_with_runner(directory, runner, parser="pytest"):
    """A verifier as it is read from TestPrism, in a task that needs no image."""
    write_files(
        directory / "a/b", TASK | {"task.yaml": f"instruction: x\nparser_name: {parser}", "run-tests.sh": runner}
    )
    return create_clamp_task().replace(verifier=load_tasks(directory).tasks[0].verifier)


def run_script(script, tests):
    variables = os.environ | {"TEST_DIR": str(tests)}
    return subprocess.run(["bash", "-c", script], cwd=tests, env=variables, capture_output=True, text=True, timeout=50)


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("parser", PARSERS)
def test_run_verifier_applies_output_rule_in_every_format(tmp_path, sandbox, parser, passed):
    task = create_task_with_runner(tmp_path / "data", f"echo '{OUTPUTS[parser][passed]}'; exit {int(passed)}", parser)
    result = run_verifier(sandbox, task, INITIAL_PROGRAM)
    assert (result.passed, result.error) == (passed, False)
    write_task(task, tmp_path / "harbor")
    graded = run_script("python3 rsi-grader/grade.py", tmp_path / "harbor/tests")
    assert (graded.returncode, graded.stderr) == (int(not passed), "")
    write_dataset(load_tasks(tmp_path / "harbor").tasks, tmp_path / "again")
    assert load_tasks(tmp_path / "again").tasks[0].verifier.digest == task.verifier.digest


def test_load_tasks_refuses_unknown_parser(tmp_path):
    write_files(tmp_path / "a/b", TASK | {"task.yaml": "instruction: x\nparser_name: junit"})
    assert "'junit'" in load_tasks(tmp_path).refused["a/b"]


@pytest.mark.parametrize("backend", ["sandbox", "docker_sandbox"])
def test_run_verifier_parses_untruncated_output(tmp_path, request, backend):
    """The failure is where a sandbox cuts, among bytes that are not text, and a server outlives the runner."""
    print_results = "seq -f 't.py::test_%g PASSED' 10000"
    runner = f"sleep 300 & {print_results}; printf '\\0\\377\\n'; echo t.py::lost FAILED > /dev/stderr; {print_results}"
    task = create_task_with_runner(tmp_path, runner)
    if backend == "docker_sandbox":
        task = task.replace(view=task.view.model_copy(update={"environment": Environment(image=get_base_image())}))
    result = run_verifier(request.getfixturevalue(backend), task, INITIAL_PROGRAM)
    assert (result.failed, "lost" in result.output) == (("lost",), False)


@pytest.mark.parametrize(
    ("runner", "cause"), [("true", "no result"), ("echo t.py::a PASSED; yes | head -c 17000000", "too long")]
)
def test_run_verifier_returns_error_for_unreadable_output(tmp_path, sandbox, runner, cause):
    result = run_verifier(sandbox, create_task_with_runner(tmp_path, runner), INITIAL_PROGRAM)
    assert (result.passed, result.error, cause in result.output) == (False, True, True)


@pytest.mark.parametrize("status", [0, 1])
def test_write_dataset_writes_runner_that_prints_one_result(tmp_path, status):
    verifier = Verifier(command=ShellCommand(command=f"echo t.py::tolerated FAILED; exit {status}"))
    write_dataset([create_clamp_task().replace(verifier=verifier)], tmp_path)
    output = run_script("bash ../run-tests.sh", tmp_path / "verified_tasks/test/demo/clamp/tests").stdout
    assert output_checks("pytest_output", output) == {"verifier": not status}


def test_write_dataset_uses_harness_image_names(dataset, tmp_path):
    task = load_tasks(dataset).tasks[0]
    (built,) = task.view.environment.services
    services = (Service(name="server", image="ready"), Service(name="db", image="ready"))
    environment = Environment(image="ready", services=(*services, built.model_copy(update={"name": "Queue"})))
    write_dataset([task.replace(view=task.view.model_copy(update={"environment": environment}))], tmp_path / "out")
    compose = yaml.safe_load((tmp_path / "out/verified_tasks/test/one/slug/docker-compose.yaml").read_text())
    assert {name: (service["image"], "build" in service) for name, service in compose["services"].items()} == {
        "client": ("${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}", True),
        "server": ("${T_BENCH_TASK_DOCKER_SERVER_IMAGE_NAME}", True),
        "db": ("ready", False),
        "Queue": ("${T_BENCH_TASK_DOCKER_NAME_PREFIX}__queue", True),
    }


@pytest.mark.parametrize(
    ("name", "is_unchanged"), [("a.b-c__d", True), ("m._private", False), ("_m.C.__init__", False)]
)
def test_write_dataset_changes_only_keys_invalid_in_image_names(tmp_path, name, is_unchanged):
    write_dataset([create_clamp_task().replace(id=f"demo/{name}")], tmp_path)
    (task,) = load_tasks(tmp_path).tasks
    assert (task.id == f"demo/{name}") is is_unchanged
    assert re.fullmatch(r"[^\W_]+((__?|\W+)[^\W_]+)*", task.id)


def test_write_dataset_preserves_task_labels(tmp_path, docker_sandbox):
    write_dataset([create_package_task()], tmp_path, base_image=get_base_image())
    (task,) = load_tasks(tmp_path).tasks
    assert (task.held_out, task.group, task.view.focus) == (False, "shapes.area.square", ("src/shapes/area.py",))
    assert check_tasks(docker_sandbox, [task]).problems == {}
