"""The parts of a task as files, for both Harbor and TestPrism."""

import json

from rsi.core.frozen_model import FrozenModel
from rsi.sandbox.docker.dockerfile import build_python_check, build_tool_steps, format_run
from rsi.sandbox.protocol import ImageBuild, PythonCommand
from rsi.sandbox.settings import DEFAULT_IMAGE, SandboxSettings, format_base_image
from rsi.tasks.formats.file_reading import read_exact_text, resolve_within_root
from rsi.tasks.formats.task_directories import FileLayout, list_files, prefix_paths
from rsi.tasks.scripts import read_script
from rsi.tasks.scripts.patch import create_diff
from rsi.tasks.task import SourceSpan, Task, UnsupportedTaskError, Verifier
from rsi.tasks.view import Program, TaskView

GRADER_DIRECTORY = "rsi-grader"  # our directory among the verifier's files
PIP = ("python3", "-m", "pip")


class TaskLabels(FrozenModel):
    """Task attributes that neither format has a field for."""

    language: str | None = None
    focus: tuple[str, ...] = ()
    entry_point: str | None = None
    group: str | None = None
    module: str | None = None
    checks: int | None = None
    entries: tuple[SourceSpan, ...] = ()

    @classmethod
    def from_task(cls, task: Task) -> TaskLabels:
        fields = dict(task.view) | dict(task)
        return cls(**{name: fields[name] for name in cls.model_fields})

    def apply_to(self, task: Task) -> Task:
        """Return a copy of `task` with the labels that are explicitly set and not None."""
        task_fields = {name: value for name, value in self if name in self.model_fields_set and value is not None}
        view_fields = {name: task_fields.pop(name) for name in task_fields.keys() & TaskView.model_fields.keys()}
        return task.replace(view=task.view.model_copy(update=view_fields), **task_fields)


def has_own_image(view: TaskView) -> bool:
    """Return whether the image is the complete environment, so that no Dockerfile must be generated."""
    environment = view.environment
    added = view.files or environment.assets or environment.requirements or environment.tools
    if added and isinstance(environment.image, ImageBuild):
        raise UnsupportedTaskError("it has files or requirements besides its own Dockerfile")
    return environment.image is not None and not added


def build_image_layout(view: TaskView, base_image: str | None) -> FileLayout:
    """Return a Dockerfile for `view` and its build context."""
    environment = view.environment
    assets, files = prefix_paths("assets", list_files(environment.assets)), prefix_paths("files", view.files)
    template = base_image or SandboxSettings().base_image
    image = environment.image or format_base_image(template, environment.python)
    steps = [f"FROM {image}"]
    if environment.python and not environment.image and template != DEFAULT_IMAGE:
        steps.append(format_run(*build_python_check(environment.python, str(image))))
    steps += build_tool_steps(environment.tools)
    if packages := [*([] if environment.image else ["pytest"]), *environment.requirements]:
        steps.append(format_run(*PIP, "install", "--no-cache-dir", "--", *packages))
    if environment.without:
        steps.append(format_run(*PIP, "uninstall", "--yes", "--", *environment.without))
    steps.append(f"WORKDIR {environment.workdir}")
    steps += [f"COPY {name}/ ./" for name, content in (("assets", assets), ("files", files)) if content]
    if any("\n" in step for step in steps):
        raise UnsupportedTaskError("its image or working directory has a line break in its name")
    return {"Dockerfile": "\n".join(steps) + "\n", **assets, **files}


def build_grader_layout(verifier: Verifier) -> FileLayout:
    """Return the files of `verifier`, with a grader script that applies its rule."""
    tests, command = list_files(verifier.tests), verifier.command
    settings = {"rule": verifier.rule, "variables": verifier.variables, **command.model_dump(exclude={"code"})}
    grader = {"grade.py": read_script("grade.py"), "verifier.json": json.dumps(settings, indent=1) + "\n"}
    if isinstance(command, PythonCommand):
        grader["verifier_code.py"] = command.code
    return tests | prefix_paths(GRADER_DIRECTORY, grader)


def create_patch(view: TaskView, program: Program) -> str:
    if program.script or any(not path.isprintable() for path in program.changes):
        raise UnsupportedTaskError("one of its programs cannot be written as a patch")
    return "".join(create_diff(path, _read_initial_file(view, path), text) for path, text in program.changes.items())


def _read_initial_file(view: TaskView, path: str) -> str | None:
    """Return the text of `path` in the initial program, or None if it is absent or only in an image."""
    assets = view.environment.assets
    if path not in view.files and assets and resolve_within_root(assets.path, path).is_file():
        return read_exact_text(assets.path, path)
    return view.files.get(path)
