from contextlib import closing

from rsi.cli.formatting import format_reasons
from rsi.cli.parameters import JsonTerminal, OutputDirectory, Overrides, TaskSource
from rsi.mining.panel import PanelSettings, build_panels
from rsi.models.budget import Budget
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from rsi.runs.overrides import compose
from rsi.runs.run_inputs import read_tasks
from rsi.runs.settings import PaidSettings
from rsi.runs.split_assignment import copy_task_register
from rsi.sandbox.factory import open_sandbox


class PanelCommandSettings(PaidSettings):
    panel: PanelSettings = PanelSettings()
    writers: tuple[str, ...] = ()  # more models, by name; weaker ones write the invalid programs


def run_command(
    source: TaskSource, output_directory: OutputDirectory, overrides: Overrides, terminal: JsonTerminal
) -> None:
    settings = compose(PanelCommandSettings, overrides)
    budget = Budget(settings.budget.usd)
    candidates = [settings.model, *(ModelSettings(name=name) for name in settings.writers)]
    writers = [model for model in candidates if model.kind == "live"]
    for writer in writers:
        settings.model_copy(update={"model": writer}).require_budget()
    models = {writer.name: open_model(writer, budget) for writer in writers}
    with closing(open_sandbox(settings.sandbox)) as sandbox:
        tasks, unsupported = read_tasks(source, sandbox, terminal)
        terminal.phase("Building panels")
        report = build_panels(tasks, output_directory, sandbox, settings.panel, models, terminal.progress)
    copy_task_register(source, output_directory)
    report = report.model_copy(update={"skipped": unsupported | report.skipped})
    counts = f"{report.complete} complete and {report.partial} partial panels"
    lines = [f"{counts} in {output_directory}, for ${budget.spent:.2f}.", *format_reasons(report.shortfalls)]
    lines += format_reasons(report.skipped, "Skipped:")
    exit_status = 0 if report.complete or report.partial else 1
    terminal.print_result(report.model_dump(mode="json") | {"spend": budget.spent}, "\n".join(lines), exit_status)
