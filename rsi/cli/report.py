from pathlib import Path
from typing import Annotated

from typer import Option

from rsi.cli.parameters import JsonTerminal, RunDirectory
from rsi.reporting.html_report import write_report

OutputFile = Annotated[Path | None, Option("--out", metavar="FILE", help="Default: RUN/report.html.")]


def run_command(run_dir: RunDirectory, terminal: JsonTerminal, output_file: OutputFile = None) -> None:
    path = write_report(run_dir, output_file)
    terminal.print_result({"report": str(path)}, f"Wrote {path}")
