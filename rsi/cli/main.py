"""The `rsi` command. Each subcommand is the function `run_command` of a module of rsi.cli, imported on demand."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from rsi.cli.command import Command

# The summary and the example arguments of each subcommand.
COMMANDS = {
    "search": ("Search, gate and freeze a strategy; the same run_dir resumes", "+experiment=opus"),
    "plan": ("Estimate cost, time and the gate's power", "+experiment=small plan.gain=0.1"),
    "mine": ("Turn a repository into tasks", "./myrepo --out tasks mine.limit=50"),
    "panel": ("Add panels of valid and invalid programs to tasks", "tasks --out panels 'writers=[haiku]' budget.usd=5"),
    "check": ("Run each verifier on the task's own programs", "tasks.jsonl sandbox=docker"),
    "synth": ("Write suites with a strategy", "--repo . --instruction change.md model=sonnet budget.usd=2"),
    "score": ("Score suites from any source", "tasks --suites suites tasks.suite_seconds=120"),
    "compare": ("Run two strategies on equal terms and apply the gate", "old.md new.md agent=codex tasks=my-tasks"),
    "gate": ("Run the exact test on two result files", "old.csv new.csv gate.alpha=0.05 objective=joint_success"),
    "export": ("Write the released strategy with its evidence", "runs/first --out release"),
    "convert": ("Write tasks in a harness's format", "tasks.jsonl --to harbor-testing --out harbor"),
    "report": ("Write an HTML report on a run", "runs/first"),
    "show": ("Print a task's rollouts: instruction, transcript, suite and verdicts", "runs/first TASK_ID"),
    "sql": ("Query a run's ledger, also during the run", "runs/first 'FROM challengers'"),
    "dashboard": ("Serve the MLflow UI on localhost", "--port 5001 mlflow.tracking_uri=sqlite:///mlflow.db"),
    "mirror": ("Synchronize MLflow with a run", "runs/first mlflow.tracking_uri=sqlite:///mlflow.db"),
    "doctor": ("Report what is missing on this machine", "+experiment=opus"),
    "schema": ("Print the JSON Schema of a strategy file", "> strategy.schema.json"),
}


def create_app(argv: Sequence[str]) -> typer.Typer:
    """Return the application. Only the subcommand that `argv` names is imported; the others are listed for help."""
    app = typer.Typer(
        help="Improves a test-writing agent's strategy, and releases a change only on evidence.",
        epilog="Start with `rsi search`, which needs no key. Exit status: 0 finished, 1 finished without the requested "
        "result, 2 bad input, 3 stopped early.",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    selected = next((argument for argument in argv if not argument.startswith("-")), None)
    for name, (summary, example) in COMMANDS.items():
        callback = importlib.import_module(f"rsi.cli.{name}").run_command if name == selected else lambda: None
        epilog = f"\b\nExample:\n  rsi {name} {example}"
        app.command(name, cls=Command, help=summary, short_help=summary, epilog=epilog)(callback)
    return app


def run_cli(argv: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        create_app(argv)(argv, prog_name="rsi")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except KeyboardInterrupt:  # during the imports; Command handles a later one
        print("rsi: stopped: interrupted", file=sys.stderr)
        return 3
    return 0


def main(argv: Sequence[str] | None = None) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run_cli(sys.argv[1:] if argv is None else argv)
    if status == 3:
        # Everything is closed and saved. Python would now wait for threads that are still in a provider's call.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
