"""The function record format. HumanEval and MBPP rows are converted to it."""

import ast
import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, model_validator

from rsi.programs.python_parsing import parse_or_empty
from rsi.sandbox.protocol import Environment, PythonCommand
from rsi.tasks.task import PanelProgram, SourceSpan, Task, Verifier
from rsi.tasks.view import Program, TaskView

SOLUTION_FILE = "solution.py"
VERIFIER_FILE = "verifier.py"
# Anyone can publish a package under a name that a program happens to import, so only these are ever installed.
ALLOWED_PACKAGES = ("networkx", "numpy", "pandas", "scipy", "sortedcontainers", "sympy")
RUN_VERIFIER = f"""\
import os
path = os.path.join(os.environ["TEST_DIR"], "{VERIFIER_FILE}")
with open(path, encoding="utf-8") as file:
    verifier = compile(file.read(), path, "exec")
import solution
exec(verifier, vars(solution))
"""


def _require_non_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank")
    return text


Text = Annotated[str, StringConstraints(max_length=20_000_000), AfterValidator(lambda text: text.replace("\r\n", "\n"))]
NonBlankText = Annotated[Text, AfterValidator(_require_non_blank)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class TaskFileRow(BaseModel):
    """One object of a task file. Unknown keys are ignored, unless they resemble a missing key."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    task_id: Name

    @model_validator(mode="before")
    @classmethod
    def _reject_misspelled_keys(cls, fields: dict[str, Any]) -> dict[str, Any]:
        missing = cls.model_fields.keys() - fields.keys()
        for key in fields.keys() - cls.model_fields.keys():
            if matches := difflib.get_close_matches(key, missing, n=1, cutoff=0.8):
                raise ValueError(f"unknown key {key!r}; did you mean {matches[0]!r}?")
        return {key: value for key, value in fields.items() if value is not None}


class FunctionRow(TaskFileRow):
    instruction: NonBlankText
    entry_point: Name
    initial: Text
    reference: NonBlankText
    verifier: NonBlankText
    valid: tuple[Text, ...] = ()
    invalid: tuple[Text, ...] = ()
    source: Name | None = None
    group: Name | None = None


def build_shared_environment(rows: Iterable[FunctionRow]) -> Environment:
    """Return one environment for all `rows`, so that their tasks share workers. Invalid programs are ignored."""
    sources = (source for row in rows for source in (row.verifier, row.initial, row.reference, *row.valid))
    lines = (line for source in sources for line in re.findall(r"(?m)^[ \t]*(?:from (\w+)|import (.+))", source))
    imported = {name for module, modules in lines for name in re.findall(r"(?:^|,)\s*(\w+)", module or modules)}
    return Environment(requirements=tuple(name for name in ALLOWED_PACKAGES if name in imported))


def build_function_task(row: FunctionRow, environment: Environment) -> Task:
    return Task(
        id=row.task_id,
        source=row.source or (row.task_id.partition("/")[0] if "/" in row.task_id else "functions"),
        view=TaskView(
            instruction=row.instruction,
            environment=environment,
            files={SOLUTION_FILE: row.initial},
            focus=(SOLUTION_FILE,),
            entry_point=row.entry_point,
        ),
        verifier=Verifier(command=PythonCommand(code=RUN_VERIFIER), tests={VERIFIER_FILE: row.verifier}),
        reference=Program(changes={SOLUTION_FILE: row.reference}),
        valid=_build_panel_programs("valid", row.valid),
        invalid=_build_panel_programs("invalid", row.invalid),
        group=row.group,
        checks=len(re.findall(r"(?m)^[ \t]*assert\b", row.verifier)) or None,
        entries=_find_entry_spans(row.reference, row.entry_point),
    )


def _build_panel_programs(label: str, sources: Iterable[str]) -> tuple[PanelProgram, ...]:
    programs = (Program(changes={SOLUTION_FILE: source}) for source in sources)
    return tuple(PanelProgram(name=f"{label}-{number}", program=program) for number, program in enumerate(programs, 1))


def _find_entry_spans(reference: str, entry_point: str) -> tuple[SourceSpan, ...]:
    """Return the line span of the last definition of `entry_point` in `reference`, or () if there is none."""
    body = parse_or_empty(reference).body
    for name in entry_point.split("."):
        node_types = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        nodes = [node for node in body if isinstance(node, node_types) and node.name == name]
        if not nodes:
            return ()
        body = nodes[-1].body
    return (SourceSpan(path=SOLUTION_FILE, start=nodes[-1].lineno, end=nodes[-1].end_lineno or nodes[-1].lineno),)
