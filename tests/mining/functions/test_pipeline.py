import json
import subprocess
from pathlib import Path

import pytest

from rsi.core.errors import EnvironmentSetupError, InputError
from rsi.mining.functions.pipeline import MineSettings, mine_functions
from rsi.sandbox.directories import write_files
from rsi.sandbox.protocol import PythonCommand, ShellCommand
from rsi.tasks.check import check_tasks
from rsi.tasks.load import load_tasks
from rsi.tasks.task_ids import get_docker_name
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import INITIAL_PROGRAM, Program
from tests.support.cli import run_rsi
from tests.support.credentials import GITHUB_TOKEN
from tests.support.harbor_harness import get_harbor_python, get_rewards, run_harbor
from tests.support.sample_repository import BODY, write_sample_repository


class CountingSandbox:
    """The real sandbox, which counts its jobs or cannot install."""

    def __init__(self, sandbox, broken=False):
        self.sandbox, self.name, self.workers = sandbox, sandbox.name, sandbox.workers
        self.broken, self.jobs = broken, 0

    def prepare(self, environment):
        if self.broken:
            raise EnvironmentSetupError("pip failed: no such version")
        return self.sandbox.prepare(environment)

    def run(self, job):
        self.jobs += 1
        return self.sandbox.run(job)


@pytest.fixture(scope="module")
def mined(tmp_path_factory, sandbox):
    root = tmp_path_factory.mktemp("mined")
    report = mine_functions(write_sample_repository(root / "shop"), root / "out", sandbox, MineSettings())
    return root, report, {task.view.entry_point: task for task in load_tasks(root / "out").tasks}


def rewrite_reference(task, old, new):
    ((path, source),) = task.reference.changes.items()
    assert old in source
    return Program(changes={path: source.replace(old, new)})


def test_mine_functions_reports_a_task_or_skip_reason_for_every_function(mined):
    _, report, tasks = mined
    assert set(tasks) >= {"discounted", "clamp", "heavy", "Basket.add"}
    assert (report.tasks, report.methods) == (len(tasks), 1)
    assert report.skipped["the file does not parse"] == report.skipped["its module does not import"] == 1
    assert report.skipped["no docstring"] == 2
    assert (tasks["Basket.add"].group, tasks["Basket.add"].module) == ("shop.basket.Basket", "shop.basket")
    assert "no_such_module" in json.loads(Path(report.logs, "shop.missing.double.json").read_text())["log"]


def test_mine_functions_skips_date_dependent_function(mined):
    assert "days_left" not in mined[2]


def test_mine_functions_labels_programs_as_their_verifiers_do(mined, sandbox):
    tasks = list(mined[2].values())
    assert check_tasks(sandbox, tasks).problems == {}
    assert all(task.invalid for task in tasks if task.view.entry_point != "tags")


def test_mine_functions_writes_bugfix_task_with_partial_reward(mined, sandbox):
    task = mined[2]["discounted"]
    result = run_verifier(sandbox, task, INITIAL_PROGRAM)
    assert task.provenance["kind"] == "bugfix"
    assert not result.passed and 0 < result.reward < 1
    assert task.provenance["mutation_score"] > 0.5


def test_mine_functions_hides_reference_and_tests(mined):
    root, _, tasks = mined
    task = tasks["discounted"]
    body = task.reference.changes["shop/prices.py"].partition('400\n    """\n')[2].partition("\n\n")[0]
    directory = root / "out" / get_docker_name("shop/shop.prices.discounted")
    visible = [file for file in (directory / "environment").rglob("*") if file.is_file()]
    assert visible and "percent = 50" in body
    assert not [file for file in visible if body in file.read_text() or "test_" in file.read_text()]
    assert "rounded down" in task.view.instruction and "shop/prices.py" in task.view.instruction
    assert "percent = 50" not in task.view.instruction


@pytest.mark.parametrize(
    ("name", "old", "new", "passes"),
    [
        ("discounted", "    if percent > 50:", "    assert percent >= 0\n    if percent > 50:", True),
        ("Basket.add", "the count is too low", "other words", True),
        ("Basket.add", "ValueError(", "KeyError(", False),
        ("Basket.add", "return self.items[name]", "return self.items.pop(name)", False),
        ("clamp", "    if x < low:", "    assert low <= high\n    if x < low:", True),
        ("clamp", "    if x < low:", "    __import__('pytest').skip()\n    if x < low:", False),
    ],
)
def test_mine_functions_writes_verifier_of_documented_behaviour_only(mined, sandbox, name, old, new, passes):
    task = mined[2][name]
    assert run_verifier(sandbox, task, rewrite_reference(task, old, new)).passed == passes


@pytest.mark.parametrize("name", ["heavy", "Basket.add"])
def test_mine_functions_writes_standalone_examples_that_kill_the_panel(mined, sandbox, name):
    task = mined[2][name]
    examples = task.provenance["examples"]
    assert all(example.rstrip().rpartition("\n")[2].startswith("assert ") for example in examples)
    command = PythonCommand(code=f"for example in {examples!r}:\n    exec(example, {{}})")
    programs = [task.reference, INITIAL_PROGRAM, *(candidate.program for candidate in task.invalid)]
    passed = [sandbox.run(task.view.create_job(program, command)).exit_code == 0 for program in programs]
    assert passed == [True] + [False] * (len(programs) - 1)


def test_mine_functions_reuses_checkpoints_on_second_run(tmp_path, sandbox):
    source, out = write_sample_repository(tmp_path / "shop"), tmp_path / "shop" / "tasks"
    mine_functions(source, out, sandbox, MineSettings(names=("clamp",)))
    config = out / get_docker_name("shop/shop.prices.clamp") / "task.toml"
    first = config.stat()
    wider = MineSettings(names=("clamp", "discounted"))
    report = mine_functions(source, out, sandbox, wider)
    assert report.tasks == 2
    assert config.stat().st_mtime_ns == first.st_mtime_ns
    assert mine_functions(source, out, counting_sandbox := CountingSandbox(sandbox), wider) == report
    assert counting_sandbox.jobs == 0


def test_mine_functions_gives_both_task_kinds_one_group(tmp_path, sandbox):
    mine_functions(
        write_sample_repository(tmp_path / "shop"),
        tmp_path / "out",
        sandbox,
        MineSettings(names=("discounted",), kind="both"),
    )
    bugfix, stub = load_tasks(tmp_path / "out").tasks
    assert bugfix.group == stub.group
    assert "NotImplementedError" in stub.view.files["shop/prices.py"]
    assert check_tasks(sandbox, [stub], panel=False).problems == {}


def test_mine_functions_retries_package_that_did_not_install(tmp_path, sandbox):
    source, settings = write_sample_repository(tmp_path / "shop"), MineSettings(names=("clamp",))
    report = mine_functions(source, tmp_path / "out", CountingSandbox(sandbox, broken=True), settings)
    assert (report.tasks, report.skipped["the package does not install"]) == (0, 1)
    assert mine_functions(source, tmp_path / "out", sandbox, settings).tasks == 1


def test_mine_functions_isolates_duplicate_bodies_and_exiting_modules(tmp_path, sandbox):
    extra_files = {"src/shop/a.py": BODY.format(2), "src/shop/b.py": BODY.format(2), "src/shop/c.py": BODY.format(3)}
    extra_files |= {"src/shop/d.py": "import os\nos._exit(1)\n" + BODY.format(4)}
    extra_files |= {"tests/test_d.py": "from shop.d import double\ndef test_it():\n    double(1)\n"}
    report = mine_functions(
        write_sample_repository(tmp_path / "shop", **extra_files),
        tmp_path / "out",
        sandbox,
        MineSettings(names=("double",)),
    )
    assert report.skipped["its body is also elsewhere in the package"] == 2
    assert [task.module for task in load_tasks(tmp_path / "out").tasks] == ["shop.c"]


def test_mine_functions_removes_installed_release_of_the_package(tmp_path, sandbox):
    # pytest installs `packaging`. Here neither the project's name nor the function's body is the installed one.
    write_files(tmp_path / "checkout", {"packaging/__init__.py": "", "packaging/utils.py": BODY.format(1)})
    mine_functions(tmp_path / "checkout", tmp_path / "out", sandbox, MineSettings())
    (task,) = load_tasks(tmp_path / "out").tasks
    listing = ShellCommand(command="ls $(python3 -c 'import site; print(*site.getsitepackages())')")
    installed = sandbox.run(task.view.create_job(INITIAL_PROGRAM, listing)).output.split()
    assert "pluggy" in installed and "packaging" not in installed


def test_mine_functions_refuses_to_replace_tasks_of_another_repository(tmp_path, sandbox):
    def mine_repository(directory, number):
        write_files(tmp_path / directory, {"util.py": BODY.format(number)})
        mine_functions(tmp_path / directory, tmp_path / "out", sandbox, MineSettings())
        return {task.id: task.reference.changes["util.py"] for task in load_tasks(tmp_path / "out").tasks}

    mine_repository("a/src", 1)
    both = mine_repository("b/src", 2)
    assert both == {"a/util.double": BODY.format(1), "b/util.double": BODY.format(2)}
    with pytest.raises(InputError, match="another repository called 'a'"):
        mine_repository("other/a", 3)
    assert mine_repository("moved/a", 1) == both
    assert mine_repository("moved/a", 4)["a/util.double"] == BODY.format(4)


def test_mine_command_fails_if_names_select_nothing(tmp_path, isolated):
    result = run_rsi(
        "mine",
        write_sample_repository(tmp_path / "shop"),
        "--out",
        tmp_path / "out",
        "mine.names=zzz",
        "sandbox=bubblewrap",
    )
    assert result.status == 1 and "No tasks were made" in result.out and "excluded by name" in result.out
    assert "undefined" not in result.out and "rsi plan" not in result.out


def test_mine_command_reports_withheld_file_and_omits_it_from_tasks(tmp_path, isolated):
    shop = write_sample_repository(tmp_path / "shop", **{"src/shop/deploy.py": f"TOKEN = {GITHUB_TOKEN!r}"})
    result = run_rsi("mine", shop, "--out", tmp_path / "out", "mine.names=clamp", "sandbox=bubblewrap")
    assert result.status == 0 and "src/shop/deploy.py: line 1 holds a secret" in result.out
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert b"def discounted" in written and GITHUB_TOKEN.encode() not in written


def test_mine_functions_rejects_unwritable_output_directory(tmp_path, sandbox):
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match="cannot be written to"):
        mine_functions(write_sample_repository(tmp_path / "shop"), tmp_path / "out", sandbox, MineSettings())


def test_harbor_loads_every_mined_task_and_rewards_only_the_oracle(mined, tmp_path):
    out = mined[0] / "out"
    load = "import sys; from harbor.models.task.task import Task\n"
    load += "assert all(Task(p).is_valid_dir(p) for p in sys.argv[1:])"
    subprocess.run([get_harbor_python(), "-c", load, *out.glob("shop__*")], check=True)
    for agent, reward in (("oracle", 1), ("nop", 0)):
        (result,) = run_harbor(
            out / get_docker_name("shop/shop.basket.Basket.add"), tmp_path / agent, "-a", agent
        ).values()
        assert get_rewards(result)["reward"] == reward
