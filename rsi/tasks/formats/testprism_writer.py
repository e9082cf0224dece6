"""Writing tasks as a TestPrism dataset."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from rsi.core.errors import InputError
from rsi.core.files import write_text_atomically
from rsi.sandbox.protocol import Environment, ImageBuild, Service
from rsi.tasks.formats import file_layouts
from rsi.tasks.formats import testprism_reader as reader
from rsi.tasks.formats.docker_compose import COMPOSE_FILE, KEEP_ALIVE, build_compose_layout
from rsi.tasks.formats.task_directories import (
    FileLayout,
    cache_directory,
    compute_sha256,
    exclude_paths,
    list_files,
    prefix_paths,
    write_directory,
)
from rsi.tasks.scripts import read_script
from rsi.tasks.task import OUTPUT_RULES, Task, UnsupportedTaskError
from rsi.tasks.task_ids import get_directory_name, get_docker_name, write_each_task
from rsi.tasks.view import Program, TaskView

AGENT_TIMEOUT_SECONDS = 3600
# The harness scores in new compose projects and builds nothing there, so it finds each image by one of these names.
IMAGES = {"client": "${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}", "server": "${T_BENCH_TASK_DOCKER_SERVER_IMAGE_NAME}"}
IMAGE_PREFIX = "${T_BENCH_TASK_DOCKER_NAME_PREFIX}"
CLIENT_SERVICE = {
    "container_name": "${T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME}",
    "command": KEEP_ALIVE,
    "volumes": [
        "${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}",
        "${T_BENCH_TASK_AGENT_LOGS_PATH}:${T_BENCH_CONTAINER_AGENT_LOGS_PATH}",
    ],
}
GRADER_SCRIPT = f"{file_layouts.GRADER_DIRECTORY}/grade.py"
RUN_GRADER = f"""#!/bin/bash
# The harness reads pytest's summary, so the verifier's result is told as that of one test.
# The verifier's own lines are quoted, or a failure that it tolerates would be read as another test's.
export TEST_DIR=${{TEST_DIR:-/tests}}
set -o pipefail
if python3 "$TEST_DIR/{GRADER_SCRIPT}" 2>&1 | sed 's/^/| /'; then status=PASSED; else status=FAILED; fi
printf '\\n===== short test summary info =====\\n%s tests::verifier\\n' "$status"
"""


def write_dataset(tasks: Iterable[Task], directory: Path, base_image: str | None = None) -> dict[str, str]:
    """Write `tasks` to `directory`, which must be new or empty. Return the reason for each task not written."""
    if directory.exists() and any(directory.iterdir()):
        raise InputError(f"{directory}: is not empty; a dataset needs its own directory")
    held_out: dict[str, list[str]] = defaultdict(list)
    keys: set[str] = set()

    def write_task(task: Task) -> None:
        source, name = _get_task_key(task)
        if (key := f"{source}/{name}").casefold() in keys:
            raise UnsupportedTaskError(f"another task has the key {key}")
        keys.add(key.casefold())
        layout, patch_set = _build_task_layout(task, base_image), _build_patch_set(task, source, name)
        write_directory(directory / reader.TASKS_DIRECTORY / "test" / key, layout, reader.CONFIG_FILE)
        if task.valid or task.invalid:
            write_directory(directory / reader.PATCH_SETS_DIRECTORY / key, patch_set, reader.MANIFEST_FILE)
        if task.held_out:
            held_out[source].append(name)

    refused = write_each_task(tasks, write_task)
    sources = {source: {"selected_count": len(names), "task_ids": names} for source, names in held_out.items()}
    selection = {"total_selected": sum(map(len, held_out.values())), "sources": sources}
    write_text_atomically(directory / reader.SELECTION_FILE, json.dumps(selection, indent=1) + "\n")
    return refused


def _get_task_key(task: Task) -> tuple[str, str]:
    """Return the directory names (source, task name) of `task`, valid in a Docker image name."""
    source, _, name = task.id.partition("/") if "/" in task.id else (task.source, "", task.id)
    # The harness turns other punctuation into dashes, and Docker rejects an underscore next to a dash.
    is_invalid = re.search(r"(?a)\W_|_\W|___", f"{source}/{name.replace('/', '__')}")
    get_name = get_docker_name if is_invalid else get_directory_name
    try:
        return get_name(source), get_name(name)
    except ValueError as error:
        raise UnsupportedTaskError(str(error)) from error


def _build_task_layout(task: Task, base_image: str | None) -> FileLayout:
    view, verifier = task.view, task.verifier
    tests, runner = list_files(verifier.tests), reader.RUNNER_SCRIPT
    is_native = verifier.command == reader.RUN_VERIFIER and verifier.rule in OUTPUT_RULES and runner in tests
    test_files = exclude_paths(tests, runner) if is_native else file_layouts.build_grader_layout(verifier)
    return {
        **_build_environment_layout(view, base_image),
        reader.CONFIG_FILE: yaml.safe_dump(_build_config(task, is_native), sort_keys=False, allow_unicode=True),
        runner: tests[runner] if is_native else RUN_GRADER,
        "solution.sh": _build_script(view, task.reference),
        **prefix_paths("tests", test_files),
    }


def _build_environment_layout(view: TaskView, base_image: str | None) -> FileLayout:
    """Return the environment's files. The client is always built, since the harness adds its terminal in a build."""
    environment = view.environment.model_copy(update={"services": tuple(map(_add_build, view.environment.services))})
    if file_layouts.has_own_image(view) and isinstance(environment.image, ImageBuild):
        return _build_compose_files(CLIENT_SERVICE, environment)
    without_image = environment.model_copy(update={"image": None})
    compose = _build_compose_files(CLIENT_SERVICE | {"build": {"context": "image"}}, without_image)
    return {**prefix_paths("image", file_layouts.build_image_layout(view, base_image)), **compose}


def _add_build(service: Service) -> Service:
    """Return `service` with a build, because only a build tags an image with the name that the harness expects."""
    if service.name not in IMAGES or isinstance(service.image, ImageBuild):
        return service
    if not service.image.isprintable():
        raise UnsupportedTaskError(f"the image of its service {service.name} has a line break in its name")
    context = cache_directory({"Dockerfile": f"FROM {service.image}\n"})
    return service.model_copy(update={"image": ImageBuild(context=context)})


def _build_compose_files(client: dict[str, Any], environment: Environment) -> FileLayout:
    layout = build_compose_layout("client", client, environment)
    compose = yaml.safe_load(str(layout[COMPOSE_FILE]))
    for name, service in compose["services"].items():
        if "build" in service:
            service["image"] = IMAGES.get(name, f"{IMAGE_PREFIX}__{name.lower()}")
    return {**layout, COMPOSE_FILE: yaml.safe_dump(compose, sort_keys=False)}


def _build_config(task: Task, is_native: bool) -> dict[str, Any]:
    entries = [
        {"test_id": "verifier", "path": span.path, "symbol": task.view.entry_point or span.path}
        | {"start_line": span.start, "end_line": span.end}
        for span in task.entries
    ]
    labels = file_layouts.TaskLabels.from_task(task)
    inferences = {"schema_version": 1, "language": task.view.language, "source": "static_test_invocation"}
    return {
        "instruction": task.view.instruction,
        "difficulty": "unknown",
        "parser_name": task.verifier.rule.removesuffix("_output") if is_native else "pytest",
        "workdir": task.view.environment.workdir,
        "max_agent_timeout_sec": AGENT_TIMEOUT_SECONDS,
        "max_test_timeout_sec": max(task.view.timeout, task.verifier.timeout),
        "test_entry_inferences": inferences | {"entries": entries} if entries else None,
        "rsi": labels.model_dump(mode="json", exclude_defaults=True, exclude={"entries"}),
    }


def _build_script(view: TaskView, program: Program) -> str:
    """Return a solution.sh that applies `program`."""
    if (script := program.script) and not program.changes:
        if script.folder or script.variables:
            raise UnsupportedTaskError("its reference needs other files or variables, which a solution.sh cannot have")
        return script.text
    patch = file_layouts.create_patch(view, program)
    delimiter = f"END_{compute_sha256(patch)[:16]}"
    return f"#!/bin/bash\npython3 -c {shlex.quote(read_script('patch.py'))} <<'{delimiter}'\n{patch}{delimiter}\n"


def _build_patch_set(task: Task, source: str, name: str) -> FileLayout:
    programs = [("gold", "oracle_valid", task.reference)]
    for label, side in (("valid", task.valid), ("invalid", task.invalid)):
        programs += [(f"{label}-{number}", f"oracle_{label}", c.program) for number, c in enumerate(side, 1)]
    layout, solutions = {}, []
    for key, label, program in programs:
        path = f"solutions/{key}/solution.sh"
        layout[path] = _build_script(task.view, program)
        solution = {"id": key, "label": label, "is_gold": key == "gold", "path": path}
        solutions.append(solution | {"sha256": compute_sha256(layout[path])})
    manifest = {
        "schema_version": 4,
        "task_key": f"{source}/{name}",
        "source": source,
        "task_id": name,
        "status": "ready" if task.has_whole_panel else "partial",
        "solutions": solutions,
    }
    return layout | {reader.MANIFEST_FILE: json.dumps(manifest, indent=1) + "\n"}
