from contextlib import closing

from rsi.cli.formatting import format_reasons
from rsi.cli.parameters import JsonTerminal, Overrides, TaskSource
from rsi.runs.overrides import compose
from rsi.runs.run_inputs import open_sandbox_for_source, read_tasks
from rsi.runs.settings import SandboxedSettings
from rsi.tasks.check import CheckReport, check_tasks


def run_command(source: TaskSource, overrides: Overrides, terminal: JsonTerminal) -> None:
    settings = compose(SandboxedSettings, overrides)
    with closing(open_sandbox_for_source(settings.sandbox, source, "simulated")) as sandbox:
        tasks, unsupported = read_tasks(source, sandbox, terminal)
        terminal.phase("Running the verifiers")
        result = check_tasks(sandbox, tasks, terminal.progress)
    report = CheckReport(
        tasks=result.tasks + len(unsupported), usable=result.usable, problems=unsupported | result.problems
    )
    lines = [f"{report.usable} of {report.tasks} tasks are usable.", *format_reasons(report.problems)]
    terminal.print_result(report, "\n".join(lines), exit_status=0 if report.usable else 1)
