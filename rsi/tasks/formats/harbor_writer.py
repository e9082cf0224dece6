"""Writer of Harbor task directories, which `load_tasks` reads back as equal tasks."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomli_w

from rsi.sandbox.protocol import DirectorySnapshot, Environment, Script
from rsi.tasks.formats import file_layouts
from rsi.tasks.formats import harbor_schema as schema
from rsi.tasks.formats.docker_compose import COMPOSE_FILE, build_compose_layout
from rsi.tasks.formats.harbor_reader import build_verifier_command
from rsi.tasks.formats.task_directories import FileLayout, compute_sha256, list_files, prefix_paths, write_directory
from rsi.tasks.scripts import read_script
from rsi.tasks.task import Task, UnsupportedTaskError, Verifier
from rsi.tasks.task_ids import get_docker_name, write_each_task
from rsi.tasks.view import Program, TaskView

AGENT_TIMEOUT_SECONDS = 3600.0
SOLVE_SCRIPT = """#!/bin/bash
folder=$(dirname "$0")
exec python3 "$folder/patch.py" < "$folder/patch.diff"
"""
TEST_SCRIPT = f"""#!/bin/bash
# Writes the binary reward to reward.txt, and to reward.json with the share of passed checks as "graded".
export TEST_DIR=${{TEST_DIR:-/tests}}
exec python3 "$TEST_DIR/{file_layouts.GRADER_DIRECTORY}/grade.py" /logs/verifier
"""
GENERATED_FILES = (
    "instruction.md",
    "environment/Dockerfile",
    f"environment/{COMPOSE_FILE}",
    "solution/solve.sh",
    "solution/patch.py",
    "tests/test.sh",
    f"tests/{file_layouts.GRADER_DIRECTORY}/grade.py",
)


def write_tasks(tasks: Iterable[Task], directory: Path, base_image: str | None = None) -> dict[str, str]:
    """Write each task to a subdirectory of `directory`. Return the reason for each task that was not written."""
    return write_each_task(tasks, lambda task: write_task(task, directory / get_docker_name(task.id), base_image))


def write_task(task: Task, directory: Path, base_image: str | None = None) -> None:
    """Write `task` as `directory`, replacing an unedited generated task. Raises UnsupportedTaskError."""
    view, script = task.view, task.reference.script
    layout = {
        "instruction.md": view.instruction,
        schema.PROVENANCE_FILE: json.dumps(task.provenance, indent=1) + "\n",
        **prefix_paths("environment", build_environment_layout(view, base_image)),
        **prefix_paths("solution", _build_solution_layout(view, task.reference)),
        **prefix_paths("tests", _build_tests_layout(task.verifier)),
    }
    layout |= _build_panel_layout(task, layout)
    hashes = {name: compute_sha256(text) for name in GENERATED_FILES if isinstance(text := layout.get(name), str)}
    config = build_base_config(task)
    config["metadata"] = {"rsi": _build_metadata(task, hashes).model_dump(mode="json", exclude_defaults=True)}
    config["verifier"] = {"timeout_sec": task.verifier.timeout}
    if _is_harbor_verifier(task.verifier):
        config["verifier"]["env"] = schema.check_literal_variables(task.verifier.variables)
    if script:
        config["solution"] = {"env": schema.check_literal_variables(script.variables)}
    write_directory(directory, layout | {schema.CONFIG_FILE: tomli_w.dumps(config)}, schema.CONFIG_FILE)


def build_base_config(task: Task) -> dict[str, Any]:
    environment = task.view.environment
    prebuilt = file_layouts.has_own_image(task.view) and isinstance(environment.image, str)
    return {
        "schema_version": "1.4",
        "task": {"name": f"rsi/{get_docker_name(task.id)}"},
        "agent": {"timeout_sec": AGENT_TIMEOUT_SECONDS},
        "environment": {"workdir": environment.workdir} | ({"docker_image": environment.image} if prebuilt else {}),
    }


def build_environment_layout(view: TaskView, base_image: str | None) -> FileLayout:
    """Return the files of environment/. Compose disables the network, since Harbor's setting pulls two images."""
    settings = {"stop_grace_period": "0s"} | ({} if view.environment.services else {"network_mode": "none"})
    if file_layouts.has_own_image(view):
        return build_compose_layout("main", settings, view.environment)
    environment = view.environment.model_copy(update={"image": None})
    return {**file_layouts.build_image_layout(view, base_image), **build_compose_layout("main", settings, environment)}


def _build_metadata(task: Task, generated: dict[str, str]) -> schema.RsiMetadata:
    environment, tests = task.view.environment, task.verifier.tests
    portable = environment.model_dump(exclude={"assets", "workdir"})
    return schema.RsiMetadata(
        format_version=schema.FORMAT_VERSION,
        id=task.id,
        source=task.source,
        held_out=task.held_out,
        suite_timeout=task.view.timeout,
        script_timeout=(task.reference.script or Script(text="")).timeout,
        labels=file_layouts.TaskLabels.from_task(task),
        environment=None if file_layouts.has_own_image(task.view) or environment.services else Environment(**portable),
        tests="none" if tests is None else "folder" if isinstance(tests, DirectorySnapshot) else "text",
        generated=generated,
    )


def _build_solution_layout(view: TaskView, program: Program) -> FileLayout:
    if program.script and not program.changes:
        return {"solve.sh": program.script.text} | list_files(program.script.folder)
    return {
        "solve.sh": SOLVE_SCRIPT,
        "patch.py": read_script("patch.py"),
        "patch.diff": file_layouts.create_patch(view, program),
    }


def _is_harbor_verifier(verifier: Verifier) -> bool:
    """Return whether `verifier` runs its own test.sh and reads a reward file, so it needs no grader."""
    tests = verifier.tests
    if verifier.rule != "reward" or not isinstance(tests, DirectorySnapshot) or not (tests.path / "test.sh").is_file():
        return False
    return verifier.command == build_verifier_command(tests.path)


def _build_tests_layout(verifier: Verifier) -> FileLayout:
    if _is_harbor_verifier(verifier):
        return list_files(verifier.tests)
    if "test.sh" in (layout := file_layouts.build_grader_layout(verifier)):
        raise UnsupportedTaskError("its verifier has a test.sh that is not Harbor's")
    return {**layout, "test.sh": TEST_SCRIPT}


def _build_panel_layout(task: Task, task_layout: FileLayout) -> FileLayout:
    if not task.valid and not task.invalid:
        return {}
    layout: dict[str, str | Path] = {}
    path = "solution/solve.sh" if task.reference.script else "solution/patch.diff"
    members = [
        schema.PanelMember(name="reference", label="reference", path=path, sha256=_hash_content(task_layout[path]))
    ]
    for label, side in (("valid", task.valid), ("invalid", task.invalid)):
        for number, candidate in enumerate(side, 1):
            program = candidate.program
            if program.script and not program.changes:
                path = f"panel/{label}-{number}/solve.sh"
                layout |= prefix_paths(f"panel/{label}-{number}", _build_solution_layout(task.view, program))
            else:
                path = f"panel/{label}-{number}.diff"
                layout[path] = file_layouts.create_patch(task.view, program)
            member = {"name": candidate.name, "label": label, "origin": candidate.origin, "path": path}
            members.append(schema.PanelMember.model_validate(member | {"sha256": _hash_content(layout[path])}))
    status = "complete" if task.has_whole_panel else "partial"
    manifest = schema.PanelManifest.model_validate(
        {"format_version": schema.FORMAT_VERSION, "status": status, "programs": members}
    )
    return layout | {schema.PANEL_MANIFEST_FILE: manifest.model_dump_json(indent=1) + "\n"}


def _hash_content(content: str | Path) -> str:
    return compute_sha256(content if isinstance(content, str) else content.read_bytes().decode())
