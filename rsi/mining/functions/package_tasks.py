"""Builds tasks whose function stays in its package."""

from rsi.environments.project import PythonProject
from rsi.mining.functions.prompts import render_instruction, render_template
from rsi.mining.functions.task_candidate import TaskCandidate, TaskKind
from rsi.sandbox.protocol import Environment, PytestCommand
from rsi.tasks.task import PanelProgram, SourceSpan, Task, Verifier
from rsi.tasks.view import Program, TaskView

CHECKS_FILE = "test_checks.py"
# As the checks ran while they were mined: no capture, no log handlers and no warnings.
PYTEST_ARGUMENTS = ("-qs", "-Wignore", "-p", "no:cacheprovider", "-p", "no:logging", f"/tests/{CHECKS_FILE}")


def build_package_task(
    project: PythonProject, environment: Environment, candidate: TaskCandidate, kind: TaskKind, suffix: str
) -> Task:
    function, checkout = candidate.function, project.checkout
    module = function.module
    origin = {"origin": checkout.origin, "version": project.version, "commit": checkout.commit}
    checks_source = render_template("test_checks", checks=map(repr, candidate.checks)) + "\n"
    invalid = []
    for number, mutant in enumerate(candidate.panel, 1):
        program = Program(changes={module.path: function.replace_in_module(mutant.source)})
        invalid.append(PanelProgram(name=f"invalid-{number}", program=program, origin=f"mutation:{mutant.operator}"))
    return Task(
        id=f"{project.name}/{function.key}{suffix}",
        source=project.name,
        view=TaskView(
            instruction=render_instruction(candidate, kind, module.path, module.name),
            environment=environment,
            files=project.files | {module.path: candidate.build_initial_file(kind)},
            focus=(module.path,),
            entry_point=function.qualname,
        ),
        verifier=Verifier(command=PytestCommand(arguments=PYTEST_ARGUMENTS), tests={CHECKS_FILE: checks_source}),
        reference=Program(changes={module.path: module.source}),
        invalid=tuple(invalid),
        group=f"{module.name}.{function.qualname.partition('.')[0]}",
        module=module.name,
        checks=len(candidate.checks),
        entries=(SourceSpan(path=module.path, start=function.node.lineno, end=function.last_line),),
        provenance={**origin, "function": function.key, **candidate.build_provenance(kind)},
    )
