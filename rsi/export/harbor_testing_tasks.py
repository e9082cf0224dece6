"""Writer of Harbor test-writing tasks, whose verifier scores the agent's suite on the panel."""

import json
from collections.abc import Iterable
from pathlib import Path

import tomli_w

from rsi.tasks.formats.file_layouts import create_patch
from rsi.tasks.formats.harbor_schema import CONFIG_FILE
from rsi.tasks.formats.harbor_writer import build_base_config, build_environment_layout
from rsi.tasks.formats.task_directories import prefix_paths, write_directory
from rsi.tasks.scripts import read_script
from rsi.tasks.suite import STANDARD_ENTRY, SUITE_DIRECTORY, SUITE_ENTRY_SCRIPT
from rsi.tasks.task import Task, UnsupportedTaskError
from rsi.tasks.task_ids import get_docker_name, write_each_task
from rsi.tasks.view import INITIAL_PROGRAM

SCRIPTS = ("grade.py", "patch.py", "score_panel.py")
TIMEOUT_MARGIN_SECONDS = 60  # for each program, beyond the suite's own limit
TEST_SCRIPT = """#!/bin/bash
# With -I, no file in the working directory can stand in for a module of the scorer.
RSI_IN_CONTAINER=1 exec python3 -I -c '
import runpy, sys
sys.path.append("/tests")
runpy.run_module("scorer.score_panel", run_name="__main__")'
"""
INSTRUCTION = f"""\
Write tests for the change described below, which has not been made yet. They must fail on the code as it is now,
pass on every correct implementation, and fail on incorrect ones. Put them in `{SUITE_DIRECTORY}/` \
in the working directory,
with `{SUITE_DIRECTORY}/{SUITE_ENTRY_SCRIPT}` as the entry: exit status 0 accepts the code. Only that folder is kept.

# The change

"""


def write_testing_tasks(tasks: Iterable[Task], directory: Path, base_image: str | None = None) -> dict[str, str]:
    """Write a subdirectory of `directory` for each task. Return the reason for each task that was skipped."""
    return write_each_task(tasks, lambda task: _write_task(task, directory / get_docker_name(task.id), base_image))


def _write_task(task: Task, directory: Path, base_image: str | None) -> None:
    view = task.view
    programs = {
        "initial": [INITIAL_PROGRAM],
        "reference": [task.reference],
        "valid": [candidate.program for candidate in task.valid],
        "invalid": [candidate.program for candidate in task.invalid],
    }
    if any(program.script for group in programs.values() for program in group):
        raise UnsupportedTaskError("its programs are scripts, whose effects one container cannot undo")
    panel = {
        "entry": f"{SUITE_DIRECTORY}/{SUITE_ENTRY_SCRIPT}",
        "standard_entry": STANDARD_ENTRY,
        "timeout": view.timeout,
        "programs": {label: [create_patch(view, program) for program in group] for label, group in programs.items()},
    }
    timeout = sum(map(len, programs.values())) * (view.timeout + TIMEOUT_MARGIN_SECONDS)
    config = build_base_config(task) | {
        "artifacts": [f"{view.environment.workdir}/{SUITE_DIRECTORY}"],
        "metadata": {"rsi_testing": {"id": task.id, "source": task.source, "digest": task.digest}},
        # A container of its own, so that only the suite survives the agent.
        "verifier": {"environment_mode": "separate", "user": "root", "timeout_sec": timeout},
    }
    layout = {
        CONFIG_FILE: tomli_w.dumps(config),
        "instruction.md": INSTRUCTION + view.instruction,
        "tests/test.sh": TEST_SCRIPT,
        "tests/panel.json": json.dumps(panel, indent=1) + "\n",
        **prefix_paths("tests/scorer", {name: read_script(name) for name in SCRIPTS}),
        **prefix_paths("environment", build_environment_layout(view, base_image)),
    }
    write_directory(directory, layout, "tests/panel.json")
