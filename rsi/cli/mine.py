from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument

from rsi.cli.formatting import format_percent, format_reasons, quote_argument
from rsi.cli.parameters import JsonTerminal, OutputDirectory, Overrides
from rsi.cli.withheld_files import format_withheld_files
from rsi.mining.functions.pipeline import MineReport, mine_functions
from rsi.mining.settings import MineSettings
from rsi.models.budget import Budget
from rsi.runs.model_factory import open_model
from rsi.runs.overrides import compose
from rsi.runs.settings import PaidSettings
from rsi.sandbox.factory import open_sandbox

Source = Annotated[str, Argument(help="A directory, an sdist or a git URL.")]


class MineCommandSettings(PaidSettings):
    mine: MineSettings = MineSettings()


def run_command(
    source: Source, output_directory: OutputDirectory, overrides: Overrides, terminal: JsonTerminal
) -> None:
    settings = compose(MineCommandSettings, overrides)
    settings.require_budget()
    budget = Budget(settings.budget.usd)
    model = open_model(settings.model, budget) if settings.model.kind == "live" else None
    options = MineSettings(**{"seed": settings.seed} | settings.mine.model_dump(exclude_unset=True))
    with closing(open_sandbox(settings.sandbox)) as sandbox:
        terminal.phase("Mining")
        report = mine_functions(source, output_directory, sandbox, options, model, terminal.progress)
    summary = [*format_withheld_files(report.withheld), *_format_summary(report, output_directory, budget.spent)]
    fields = report.model_dump(mode="json") | {"spend": budget.spent}
    terminal.print_result(fields, "\n".join(summary), exit_status=0 if report.tasks else 1)


def _format_summary(report: MineReport, output_directory: Path, usd: float) -> list[str]:
    skipped = format_reasons(report.skipped, f"Skipped ({report.logs} has the details):")
    if not report.tasks:
        return [f"No tasks were made, for ${usd:.2f}.", *(skipped or ["The source has no functions."])]
    kill_rate = f"The median verifier kills {format_percent(report.mutation_score)} of held-out mutants."
    return [
        f"{report.tasks} tasks, {report.methods} of them methods, are in {output_directory}, for ${usd:.2f}.",
        *([] if report.mutation_score is None else [kill_rate]),
        *skipped,
        f"Next: rsi plan +experiment=small {quote_argument(f'tasks={output_directory}')}",
    ]
