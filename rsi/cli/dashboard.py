from contextlib import suppress

from rsi.cli.parameters import JsonTerminal, Overrides
from rsi.reporting.mlflow.dashboard import serve_dashboard
from rsi.runs.overrides import compose
from rsi.runs.settings import TrackedSettings


def run_command(overrides: Overrides, terminal: JsonTerminal, port: int = 5000) -> None:
    def print_address(address: str) -> None:
        terminal.print_result({"address": address}, f"MLflow is at {address}. Ctrl-C stops it.")

    with suppress(KeyboardInterrupt):
        serve_dashboard(port, compose(TrackedSettings, overrides).mlflow.tracking_uri, print_address)
