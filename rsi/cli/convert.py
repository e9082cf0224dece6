from contextlib import closing
from typing import Annotated, Literal

from typer import Option

from rsi.cli.formatting import format_reasons
from rsi.cli.parameters import JsonTerminal, OutputDirectory, Overrides, TaskSource
from rsi.export.harbor_testing_tasks import write_testing_tasks
from rsi.runs.overrides import compose
from rsi.runs.run_inputs import open_sandbox_for_source, read_tasks
from rsi.runs.settings import SandboxedSettings
from rsi.runs.split_assignment import copy_task_register
from rsi.tasks.formats.harbor_writer import write_tasks
from rsi.tasks.formats.testprism_writer import write_dataset

WRITERS = {"harbor": write_tasks, "harbor-testing": write_testing_tasks, "testprism": write_dataset}
TaskFormat = Annotated[
    Literal["harbor", "harbor-testing", "testprism"],
    Option("--to", help="harbor-testing asks for tests and scores them on the panel."),
]


def run_command(
    source: TaskSource,
    output_directory: OutputDirectory,
    task_format: TaskFormat,
    overrides: Overrides,
    terminal: JsonTerminal,
) -> None:
    settings = compose(SandboxedSettings, overrides).sandbox
    # Only the built-in tasks run anything here, as they are mined on first use.
    with closing(open_sandbox_for_source(settings, "demo", "simulated")) as sandbox:
        tasks, unsupported = read_tasks(source, sandbox, terminal)
    unwritten = WRITERS[task_format](tasks, output_directory, settings.base_image)
    copy_task_register(source, output_directory)
    task_count, skipped = len(tasks) - len(unwritten), unsupported | unwritten
    lines = [f"Wrote {task_count} tasks to {output_directory}.", *format_reasons(skipped, "Skipped:")]
    terminal.print_result({"tasks": task_count, "skipped": skipped}, "\n".join(lines))
