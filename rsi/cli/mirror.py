from rsi.cli.parameters import JsonTerminal, Overrides, RunDirectory
from rsi.reporting.mlflow.sync_process import sync_run
from rsi.runs.overrides import compose
from rsi.runs.settings import TrackedSettings


def run_command(run_dir: RunDirectory, overrides: Overrides, terminal: JsonTerminal) -> None:
    sync_run(run_dir, compose(TrackedSettings, overrides).mlflow.tracking_uri)
    terminal.print_result({"run": str(run_dir)}, "MLflow is up to date.")
