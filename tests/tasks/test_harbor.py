import json
import re
import shutil
import subprocess
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.core.errors import InputError
from rsi.sandbox.directories import read_files, snapshot_directory, write_files
from rsi.sandbox.protocol import Environment, ImageBuild
from rsi.tasks.check import check_tasks
from rsi.tasks.formats.harbor_writer import build_base_config, write_task, write_tasks
from rsi.tasks.load import load_tasks
from rsi.tasks.scripts.patch import apply_patch, create_diff
from rsi.tasks.task import PanelProgram
from rsi.tasks.task_ids import get_docker_name
from rsi.tasks.view import Program
from tests.support.docker_engine import get_base_image
from tests.support.sample_tasks import create_clamp_task, create_package_task

THIRD_PARTY_TASK = {
    "task.toml": '[verifier]\ntimeout_sec = 90\nenv = { MODE = "${RSI_TEST_SECRET:-plain}" }\n',
    "instruction.md": "<!-- a canary string -->\n\nWrite greet.js.\n",
    "environment/Dockerfile": "FROM a AS first\nWORKDIR /build\nFROM b\nWORKDIR /srv\nWORKDIR site\n",
    "solution/solve.sh": "#!/bin/bash\ncp /solution/greet.js .\n",
    "solution/greet.js": "",
    "tests/test.sh": "#!/usr/bin/env python3\nprint(1)\n",
}
COMPOSE = """
services:
  main:
    environment: [RSI_TEST_SECRET, "TOKEN=${RSI_TEST_SECRET}", "PRICE=$$5"]
  db:
    image: redis:7
    command: redis-server --port 7000
  api:
    build: {context: api, args: {PORT: 80}}
"""
texts = st.none() | st.lists(st.sampled_from(["a\n", "b\r\n", "\n", "-- x\n", "++ y\n", "@@", "\\", "\f"])).map("".join)


@pytest.fixture(autouse=True)
def host_secret(monkeypatch):
    monkeypatch.setenv("RSI_TEST_SECRET", "hunter2")


def load_single_task(path):
    loaded = load_tasks(path)
    assert not loaded.refused
    (task,) = loaded.tasks
    return task


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("create_task", [create_clamp_task, create_package_task])
def test_write_task_round_trips_and_runs_without_docker(create_task, tmp_path, sandbox):
    write_task(create_task(), tmp_path / "task")
    assert load_single_task(tmp_path) == load_single_task(tmp_path / "task") == create_task()
    assert check_tasks(sandbox, [load_single_task(tmp_path)]).problems == {}


def test_write_task_preserves_assets_and_patches_them(tmp_path):
    write_files(tmp_path / "assets", {"lib.py": "a = 1\nb = 2\n"})
    (tmp_path / "assets/logo.png").write_bytes(b"\x89\xff")
    task = create_clamp_task()
    view = task.view.model_copy(update={"environment": Environment(assets=snapshot_directory(tmp_path / "assets"))})
    task = task.replace(view=view, reference=Program(changes={"lib.py": "a = 1\nb = 3\n", "solution.py": None}))
    write_task(task, tmp_path / "task")
    assert load_single_task(tmp_path / "task").digest == task.digest
    assert "-b = 2\n+b = 3\n" in (tmp_path / "task/solution/patch.diff").read_text()


def test_load_tasks_shares_identical_file_contents(tmp_path):
    write_tasks([create_package_task().replace(id=name) for name in "ab"], tmp_path)
    first, second = load_tasks(tmp_path).tasks
    assert all(text is second.view.files[name] for name, text in first.view.files.items())


@given(before=texts, after=texts)
def test_apply_patch_inverts_create_diff(before, after):
    if (before, after) != (None, None):
        assert apply_patch(create_diff("a b/c.py", before, after), lambda _: before) == {"a b/c.py": after}


def test_write_task_writes_patch_that_git_applies(tmp_path):
    task = create_package_task()
    write_task(task, tmp_path)
    files = tmp_path / "environment/files"
    subprocess.run(["git", "apply", "../../solution/patch.diff"], cwd=files, check=True)
    assert {name: (files / name).read_text() for name in task.reference.changes} == task.reference.changes


def test_load_tasks_reads_edited_files(tmp_path):
    write_task(create_clamp_task(valid=[], invalid=[]), tmp_path)
    replace_in_file(tmp_path / "instruction.md", "Limit", "Hold")
    replace_in_file(tmp_path / "tests/verifier.py", "clamp(5", "clamp(6")
    replace_in_file(tmp_path / "solution/patch.diff", "min(x, hi)", "min(hi, x)")
    replace_in_file(tmp_path / "task.toml", "timeout_sec = 60", "timeout_sec = 7")
    task = load_single_task(tmp_path)
    assert task.view.instruction.startswith("Hold")
    assert "clamp(6" in task.verifier.tests["verifier.py"]
    assert "min(hi, x)" in task.reference.changes["solution.py"]
    assert (task.verifier.timeout, task.view.environment.image) == (7, None)


def test_load_tasks_reads_edited_scripts_as_plain_harbor_task(tmp_path):
    write_task(create_clamp_task(), tmp_path)
    replace_in_file(tmp_path / "environment/Dockerfile", "WORKDIR", "RUN true\nWORKDIR")
    replace_in_file(tmp_path / "tests/test.sh", "exec", "true; exec")
    replace_in_file(tmp_path / "solution/solve.sh", "exec", "true; exec")
    task = load_single_task(tmp_path)
    assert isinstance(task.view.environment.image, ImageBuild)
    assert task.verifier.rule == "reward"
    assert "true; exec" in task.reference.script.text
    assert [(c.name, c.program) for c in task.valid] == [(c.name, c.program) for c in create_clamp_task().valid]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("panel/valid-1.diff", "sorted", "list", r"valid-1\.diff: changed since the panel was labelled"),
        ("environment/files/solution.py", "def", "\ndef", "does not fit solution.py"),
        ("task.toml", "format_version = 1", "format_version = 2", "version 2 is newer"),
        ("panel/manifest.json", '"format_version": 1', '"format_version": 3', "version 3 is newer"),
        ("panel/manifest.json", "panel/valid-1", "../valid-1", "not a relative path inside"),
        ("task.toml", "[agent]", "[agent", r"task\.toml: .* line \d+"),
    ],
)
def test_load_tasks_names_corrupt_file(tmp_path, name, old, new, message):
    write_task(create_clamp_task(), tmp_path)
    replace_in_file(tmp_path / name, old, new)
    with pytest.raises(InputError, match=message):
        load_tasks(tmp_path)


def test_write_task_overwrites_only_task_directories(tmp_path):
    write_task(create_package_task(), tmp_path / "task")
    shutil.rmtree(tmp_path / "task/panel")
    write_files(tmp_path / "task", {"tests/__pycache__/a.pyc": ""})
    write_task(create_clamp_task(), tmp_path / "task")
    assert load_single_task(tmp_path) == create_clamp_task()
    with pytest.raises(InputError, match="not replaced"):
        write_task(create_clamp_task(), tmp_path)


@pytest.mark.parametrize("user_files", [{"NOTES.md": "mine"}, {"instruction.md": "Better words."}])
def test_write_task_refuses_to_overwrite_user_changes(tmp_path, user_files):
    write_task(create_clamp_task(), tmp_path)
    write_files(tmp_path, user_files)
    with pytest.raises(InputError, match=f"{next(iter(user_files))} was added or edited"):
        write_task(create_clamp_task(), tmp_path)
    assert user_files.items() <= read_files(tmp_path).items()


def test_write_tasks_refuses_to_overwrite_source_dataset(tmp_path):
    write_files(tmp_path / "greet", THIRD_PARTY_TASK)
    with pytest.raises(InputError, match="not replaced"):
        write_tasks(load_tasks(tmp_path).tasks, tmp_path)
    assert read_files(tmp_path / "greet") == THIRD_PARTY_TASK


def test_write_tasks_refuses_unsafe_and_colliding_ids(tmp_path):
    refused = write_tasks([create_clamp_task().replace(id=name) for name in ("a/b", "A__b", "..")], tmp_path / "out")
    assert list(refused) == ["A__b", ".."]
    assert [path.name for path in tmp_path.glob("*/*")] == ["a__b"]


def test_load_tasks_does_not_expand_host_variables(tmp_path):
    services = {"environment/docker-compose.yaml": COMPOSE, "environment/api/Dockerfile": "FROM c\n"}
    write_files(tmp_path / "greet", THIRD_PARTY_TASK | services)
    task = load_single_task(tmp_path)
    environment = task.view.environment
    assert (task.id, task.view.instruction, task.view.language) == ("greet", "Write greet.js.\n", "javascript")
    assert (environment.workdir, environment.variables) == ("/srv/site", {"TOKEN": "", "PRICE": "$5"})
    assert environment.services[0].command == ("redis-server", "--port", "7000")
    assert environment.services[1].image.args == {"PORT": "80"}
    assert (task.verifier.variables, task.verifier.timeout) == ({"MODE": "plain"}, 90)
    assert "/usr/bin/env python3" in task.verifier.command.command
    assert "hunter2" not in task.model_dump_json()

    task = task.replace(invalid=(PanelProgram(name="empty", program=Program(changes={"greet.js": ""})),))
    write_task(task, tmp_path / "again")
    assert load_single_task(tmp_path / "again").digest == task.digest


def test_check_tasks_runs_third_party_task_in_its_image(tmp_path, docker_sandbox):
    test = """#!/usr/bin/python3
import os
print(+os.path.exists("greet.js"), file=open("/logs/verifier/reward.txt", "w"))
"""
    overrides = {
        "environment/Dockerfile": f"FROM {get_base_image()}\nWORKDIR /srv\n",
        "tests/test.sh": test,
    }
    write_files(tmp_path, THIRD_PARTY_TASK | overrides)
    assert check_tasks(docker_sandbox, [load_single_task(tmp_path)]).problems == {}


def test_load_tasks_uses_environment_directory_as_assets_of_prebuilt_image(tmp_path):
    files = {name: text for name, text in THIRD_PARTY_TASK.items() if "Dockerfile" not in name}
    config = '[task]\nname = "org/greet"\n[environment]\ndocker_image = "base:1"\nworkdir = "/w"\n'
    write_files(tmp_path / "greet", files | {"task.toml": config, "environment/data.txt": "1"})
    task = load_single_task(tmp_path)
    assert (task.id, task.source, task.view.environment.image) == ("org/greet", "org", "base:1")
    assert (task.view.environment.assets.path / "data.txt").is_file()
    write_task(task, tmp_path / "again")
    assert load_single_task(tmp_path / "again").digest == task.digest


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"task.toml": '[environment]\nos = "windows"\ngpus = 1'}, "the operating system windows, a GPU"),
        ({"task.toml": '[verifier.env]\nKEY = "${RSI_TEST_SECRET}"'}, "the host's variable RSI_TEST_SECRET"),
        ({"environment/docker-compose.yaml": "services: {main: {volumes: ['./data:/data']}}"}, "the volume ./data"),
        ({"environment/docker-compose.yaml": "services: {main: {privileged: true}}"}, "privileged"),
        ({"environment/docker-compose.yaml": "services: {main: {build: ..}}"}, "leads outside"),
        ({"solution/solve.sh": None}, "no solution/solve.sh"),
        ({"tests/test.sh": None, "environment/Dockerfile": None}, "no environment/Dockerfile"),
    ],
)
def test_load_tasks_refuses_unsupported_task_with_reason(tmp_path, change, reason):
    write_files(tmp_path / "good", THIRD_PARTY_TASK)
    write_files(
        tmp_path / "bad", {name: text for name, text in (THIRD_PARTY_TASK | change).items() if text is not None}
    )
    loaded = load_tasks(tmp_path)
    assert [task.id for task in loaded.tasks] == ["good"]
    assert reason in loaded.refused["bad"]


@pytest.mark.parametrize("name", ["instruction.md", "tests", "environment/files", "environment/files/solution.py"])
def test_load_tasks_refuses_symlink_outside_task(tmp_path, name):
    write_task(create_clamp_task(), tmp_path / "task")
    (tmp_path / "task" / name).rename(tmp_path / "outside")
    (tmp_path / "task" / name).symlink_to(tmp_path / "outside")
    assert list(load_tasks(tmp_path / "task").refused) == ["demo/clamp"]


def test_load_tasks_reads_harbor_cookbook_configs(shared_data, tmp_path):
    for config in (shared_data / "harbor-task-toml").iterdir():
        write_files(tmp_path / config.stem, THIRD_PARTY_TASK)
        shutil.copyfile(config, tmp_path / config.stem / "task.toml")
    loaded = load_tasks(tmp_path)
    assert [task.id for task in loaded.tasks] == ["dns-blacklisting", "multi-container", "multi-reward", "simple-task"]
    assert "several steps" in loaded.refused["harbor/hello-multi-step-full"]
    assert "DAYTONA_API_KEY" in loaded.refused["computer-use-windows"]


def test_write_task_records_base_image_and_provenance(tmp_path):
    write_task(create_package_task(), tmp_path, base_image="my/python:1")
    assert (tmp_path / "environment/Dockerfile").read_text().startswith("FROM my/python:1\n")
    assert json.loads((tmp_path / "provenance.json").read_text())["mutation_score"] == 0.8
    assert json.loads((tmp_path / "panel/manifest.json").read_text())["status"] == "partial"
    assert tomllib.loads((tmp_path / "task.toml").read_text())["task"]["name"].startswith("rsi/shapes__area-square-")


def test_build_base_config_keeps_task_names_distinct():
    ids = ["m/平均", "m/合計", "m/a.b", "m/a-b", "m/a-b_", "m/a b", "é", "è"]
    names = {build_base_config(create_clamp_task().replace(id=task_id))["task"]["name"] for task_id in ids}
    assert len(names) == len(ids) and "rsi/m__a-b" in names
    assert all(re.fullmatch(r"rsi/[A-Za-z0-9][A-Za-z0-9_-]*", name) for name in names)


@given(st.text("aB1._- é", min_size=1, max_size=40))
def test_get_docker_name_gives_valid_image_name(name):
    trial = get_docker_name(f"m/x{name}")[:32].rstrip("_-")
    assert re.fullmatch(r"[a-z0-9]+((_|__|-+)[a-z0-9]+)*", f"{trial}__env".lower())


def test_check_tasks_requires_full_reward_for_repo2rlenv_task(docker_sandbox, tmp_path):
    files = {
        "task.toml": 'version = "1.0"\n[task]\nname = "org/fix"\n[metadata.repo2env]\npipeline = "equivalence_tests"\n',
        "instruction.md": "Mend a.py.\n",
        "environment/Dockerfile": f"FROM {get_base_image()}\nWORKDIR /workspace\nRUN echo old > a.py\n",
        "solution/patch.diff": create_diff("a.py", "old\n", "new\n"),
        "solution/solve.sh": '#!/bin/bash\ncd /workspace && git apply "$(dirname "$0")/patch.diff"\n',
        "tests/test.sh": "#!/bin/bash\n(grep -q new a.py && echo 1.0 || echo 0.5) > /logs/verifier/reward.txt\n",
    }
    write_files(tmp_path / "fix", files)
    write_files(tmp_path / "text", {"task.toml": 'version = "1.0"\n', "instruction.md": "Only words.\n"})
    loaded = load_tasks(tmp_path)
    assert check_tasks(docker_sandbox, loaded.tasks).usable == 1
    assert "no environment/Dockerfile" in loaded.refused["text"]
