"""Reader of Harbor task directories. Unedited generated files are read in a form that needs no Docker."""

import posixpath
import re
import shlex
from functools import partial
from pathlib import Path, PurePosixPath

from pydantic import JsonValue, RootModel, ValidationError
from pydantic_core import to_jsonable_python

from rsi.core.errors import InputError
from rsi.core.files import check_format_version, format_validation_error
from rsi.sandbox.directories import snapshot_directory
from rsi.sandbox.protocol import DirectorySnapshot, Environment, FileContents, ImageBuild, Script, ShellCommand
from rsi.tasks.formats import harbor_schema as schema
from rsi.tasks.formats.docker_compose import COMPOSE_FILE, ComposeBuild, ComposeFile, ComposeService
from rsi.tasks.formats.file_layouts import GRADER_DIRECTORY
from rsi.tasks.formats.file_reading import read_exact_text, read_model, read_normalized_text, resolve_within_root
from rsi.tasks.formats.language import detect_patch_language
from rsi.tasks.formats.task_directories import cache_directory, compute_sha256, exclude_paths, intern_files, list_files
from rsi.tasks.scripts.patch import apply_patch
from rsi.tasks.task import PanelProgram, Task, UnsupportedTaskError, Verifier
from rsi.tasks.view import Program, TaskView

_CANARY = re.compile(r"\A(?:[ \t]*(?:#.*canary.*|<!--.*canary.*-->[ \t]*)\n)*(?:[ \t]*\n)*", re.IGNORECASE)


class HarborTaskReader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = read_model(root, schema.CONFIG_FILE, schema.HarborConfig)
        self.metadata = self._read_metadata()
        self.id = self.metadata.id

    def read(self) -> Task:
        """Return the task. Raises UnsupportedTaskError if it cannot be run."""
        self.config.reject_unsupported_features()
        view = self._read_view()
        solution = "solution/patch.diff" if self._is_unedited("solution/patch.py") else "solution/solve.sh"
        panel = self._read_panel(view)
        has_grader = self._is_unedited(f"tests/{GRADER_DIRECTORY}/grade.py")
        task = Task(
            id=self.id,
            source=self.metadata.source,
            view=view,
            verifier=self._read_grader_verifier() if has_grader else self._read_harbor_verifier(),
            reference=self._read_program(view, solution),
            valid=tuple(panel["valid"]),
            invalid=tuple(panel["invalid"]),
            held_out=self.metadata.held_out,
            provenance=self._read_provenance(),
        )
        return self.metadata.labels.apply_to(task)

    def _read_metadata(self) -> schema.RsiMetadata:
        path, table = self.root / schema.CONFIG_FILE, self.config.metadata.get("rsi")
        if not isinstance(table, dict):
            name = str(self.config.task.get("name") or self.root.resolve().name)
            source = self.config.source or (name.partition("/")[0] if "/" in name else "harbor")
            version, timeout = schema.FORMAT_VERSION, self.config.verifier.timeout_sec
            return schema.RsiMetadata(format_version=version, id=name, source=source, suite_timeout=timeout)
        check_format_version(path, table.get("format_version"), schema.FORMAT_VERSION)
        try:
            return schema.RsiMetadata.model_validate(table)
        except ValidationError as error:
            raise InputError(f"{path}: in [metadata.rsi], {format_validation_error(error)}") from error

    def _is_unedited(self, name: str) -> bool:
        """Return whether `name` was generated, and all generated files in its top-level directory are unchanged."""
        directory = name.split("/")[0]
        hashes = {path: sha for path, sha in self.metadata.generated.items() if path.split("/")[0] == directory}
        return name in hashes and all(
            resolve_within_root(self.root, path).is_file()
            and sha in (compute_sha256(read(self.root, path)) for read in (read_exact_text, read_normalized_text))
            for path, sha in hashes.items()
        )

    def _read_view(self) -> TaskView:
        exact = read_exact_text(self.root, "instruction.md")
        is_unedited = compute_sha256(exact) == self.metadata.generated.get("instruction.md")
        instruction = exact if is_unedited else _CANARY.sub("", read_normalized_text(self.root, "instruction.md"))
        section = self.config.environment
        files: FileContents = {}
        updates: dict[str, object]
        if self.metadata.environment and self._is_unedited("environment/Dockerfile") and not section.docker_image:
            environment, files = self.metadata.environment, intern_files(self._list_files("environment/files"))
            workdir = section.workdir or environment.workdir
            updates = {"assets": self._snapshot_directory("environment/assets"), "workdir": workdir}
        else:
            environment, updates = self._read_environment(), {}
        updates["variables"] = environment.variables | section.resolve_variables()
        return TaskView(
            instruction=instruction,
            environment=environment.model_copy(update=updates),
            files=files,
            language=self.metadata.labels.language or self._detect_language(),
            timeout=self.metadata.suite_timeout,
        )

    def _read_environment(self) -> Environment:
        section, root = self.config.environment, resolve_within_root(self.root, "environment")
        has_compose, has_dockerfile = (root / COMPOSE_FILE).is_file(), (root / "Dockerfile").is_file()
        compose = read_model(root, COMPOSE_FILE, ComposeFile) if has_compose else ComposeFile(services={})
        main = compose.services.setdefault("main", ComposeService())
        if section.docker_image:
            main.image, main.build = main.image or section.docker_image, None
        elif has_dockerfile and not main.build:
            main.build = ComposeBuild()
        elif not main.image and not main.build:
            raise UnsupportedTaskError("it has no environment/Dockerfile and no docker_image")
        environment = compose.build_environment("main", partial(_snapshot_build_context, root), {"CONTEXT_DIR": "."})
        workdir = section.workdir or main.working_dir or _parse_workdir(environment.image)
        assets = None if has_compose or has_dockerfile else self._snapshot_directory("environment")
        return environment.model_copy(update={"workdir": workdir, "assets": assets})

    def _read_harbor_verifier(self) -> Verifier:
        read_normalized_text(self.root, "tests/test.sh")  # raises if it is missing or outside the task
        if self.config.verifier.environment_mode == "separate" and (self.root / "tests/Dockerfile").exists():
            raise UnsupportedTaskError("it needs an environment of the verifier's own")
        return Verifier(
            command=build_verifier_command(self.root / "tests"),
            tests=self._snapshot_directory("tests"),
            rule="reward",
            variables=self.config.verifier.resolve_variables(),
            timeout=self.config.verifier.timeout_sec,
        )

    def _read_grader_verifier(self) -> Verifier:
        grader = read_model(self.root, f"tests/{GRADER_DIRECTORY}/verifier.json", schema.GraderConfig)
        command = grader.to_command(lambda: read_exact_text(self.root, f"tests/{GRADER_DIRECTORY}/verifier_code.py"))
        test_files = exclude_paths(self._list_files("tests"), GRADER_DIRECTORY, "test.sh")
        tests: FileContents | DirectorySnapshot | None = None
        if self.metadata.tests == "folder":
            tests = cache_directory(test_files)
        elif test_files or self.metadata.tests == "text":
            tests = intern_files(test_files)
        variables = self.config.verifier.resolve_variables() | grader.variables
        timeout = self.config.verifier.timeout_sec
        return Verifier(command=command, tests=tests, rule=grader.rule, variables=variables, timeout=timeout)

    def _read_program(self, view: TaskView, path: str) -> Program:
        """Read a `.diff` file as changes to `view`, or any other file as a script."""
        text = read_exact_text(self.root, path)
        if path.endswith(".diff"):
            try:
                return Program(changes=apply_patch(text, lambda name: self._read_initial_file(view, name)))
            except ValueError as error:
                raise InputError(f"{self.root / path}: {error}") from error
        script = PurePosixPath(path)
        if interpreter := _parse_shebang(text):
            text = f'exec {interpreter} "$SOLUTION_DIR/{script.name}"\n'
        is_standalone = not interpreter and len(self._list_files(str(script.parent))) == 1
        siblings = None if is_standalone else self._snapshot_directory(str(script.parent))
        variables = self.config.solution.resolve_variables()
        timeout = self.metadata.script_timeout
        return Program(script=Script(text=text, folder=siblings, variables=variables, timeout=timeout))

    def _read_initial_file(self, view: TaskView, name: str) -> str | None:
        """Return the text of file `name` in the initial program, or None if it is absent."""
        if name in view.files:
            return view.files[name]
        for path in (f"environment/files/{name}", f"environment/assets/{name}"):
            if resolve_within_root(self.root, path).is_file():
                return read_exact_text(self.root, path)
        return None

    def _read_panel(self, view: TaskView) -> dict[str, list[PanelProgram]]:
        panel: dict[str, list[PanelProgram]] = {"valid": [], "invalid": []}
        if not (self.root / schema.PANEL_MANIFEST_FILE).exists():
            return panel
        fields = read_model(self.root, schema.PANEL_MANIFEST_FILE, RootModel[dict[str, object]]).root
        check_format_version(
            self.root / schema.PANEL_MANIFEST_FILE, fields.get("format_version"), schema.FORMAT_VERSION
        )
        for member in read_model(self.root, schema.PANEL_MANIFEST_FILE, schema.PanelManifest).programs:
            if compute_sha256(read_exact_text(self.root, member.path)) != member.sha256:
                raise InputError(
                    f"{self.root / member.path}: changed since the panel was labelled, as its SHA-256 is not that in "
                    f"{schema.PANEL_MANIFEST_FILE}; restore it, or delete panel/ and run `rsi panel`"
                )
            if member.label != "reference":
                program = self._read_program(view, member.path)
                panel[member.label].append(PanelProgram(name=member.name, program=program, origin=member.origin))
        return panel

    def _snapshot_directory(self, relative: str) -> DirectorySnapshot | None:
        path = resolve_within_root(self.root, relative)
        return snapshot_directory(path.resolve()) if path.is_dir() and any(path.iterdir()) else None

    def _detect_language(self) -> str:
        names = [name for name in ("solution/solve.sh", "solution/patch.diff") if (self.root / name).is_file()]
        texts = [*self._list_files("solution"), *(read_normalized_text(self.root, name) for name in names)]
        return detect_patch_language(" ".join(texts))

    def _list_files(self, relative: str) -> dict[str, str | Path]:
        return list_files(resolve_within_root(self.root, relative))

    def _read_provenance(self) -> dict[str, JsonValue]:
        if self.metadata.generated and (self.root / schema.PROVENANCE_FILE).exists():
            return read_model(self.root, schema.PROVENANCE_FILE, RootModel[dict[str, JsonValue]]).root
        return {"metadata": to_jsonable_python(self.config.metadata, inf_nan_mode="null")}


def build_verifier_command(tests: Path) -> ShellCommand:
    """Return the command for test.sh in `tests`. As in Harbor, its shebang selects the interpreter."""
    interpreter = _parse_shebang(read_normalized_text(tests, "test.sh")) or "bash"
    setup = "mkdir -p /logs/verifier /logs/agent /logs/artifacts"
    return ShellCommand(command=f'{setup}; exec {interpreter} "$TEST_DIR/test.sh"')


def _parse_shebang(script: str) -> str | None:
    """Return the shebang command of `script`, or None if bash can run it."""
    words = script.partition("\n")[0][2:].split() if script.startswith("#!") else []
    return shlex.join(words) if words and PurePosixPath(words[-1]).name not in ("bash", "sh") else None


def _snapshot_build_context(root: Path, relative: str) -> DirectorySnapshot:
    if not (path := resolve_within_root(root, relative)).is_dir():
        raise UnsupportedTaskError(f"it has no build context {relative!r}")
    return snapshot_directory(path.resolve())


def _parse_workdir(image: str | ImageBuild | None) -> str:
    """Return the last stage's WORKDIR. A base image's is unknown without a pull, so the default is /app."""
    text = read_normalized_text(image.context.path, image.dockerfile) if isinstance(image, ImageBuild) else ""
    steps = re.findall(r"(?im)^[ \t]*WORKDIR[ \t]+(.+?)[ \t]*$", re.split(r"(?im)^[ \t]*FROM\s", text)[-1])
    if any("$" in step for step in steps):
        raise UnsupportedTaskError("its WORKDIR depends on a variable; set [environment] workdir")
    return posixpath.normpath(posixpath.join("/", *(step.strip("\"'") for step in steps))) if steps else "/app"
