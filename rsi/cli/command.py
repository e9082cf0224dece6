"""Behaviour common to all subcommands: `name=value` overrides at any position, and the exit status of each error."""

import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from rsi.core.errors import BudgetExceededError, EnvironmentSetupError, InputError, Stopped

OVERRIDE_PREFIX = re.compile(r"\+*\w+(\.\w+(\.[^=]*)?)?=")

_MODEL_SETTINGS = "model=NAME budget.usd=N sandbox=docker|bubblewrap seed=N"
_AGENT_SETTINGS = f"agent=builtin|claude_code|codex|mini_swe_agent|FILE.yaml {_MODEL_SETTINGS}"
_SEARCH_SETTINGS = (
    f"+experiment=opus|small|local tasks=TASKS initial=FILE run_dir=DIR proposer.model=NAME {_AGENT_SETTINGS}"
)
# The settings that each subcommand's help lists.
MAIN_SETTINGS = {
    "search": _SEARCH_SETTINGS,
    "plan": f"plan.gain=0.05 plan.pilot=N {_SEARCH_SETTINGS}",
    "compare": f"tasks=TASKS run_dir=DIR {_AGENT_SETTINGS}",
    "mine": f"mine.limit=N {_MODEL_SETTINGS}",
    "panel": f"'writers=[NAME,NAME]' {_MODEL_SETTINGS}",
    "check": "sandbox=NAME",
    "synth": f"terms.allowance=N tasks.suite_seconds=N {_AGENT_SETTINGS}",
    "score": "tasks.suite_seconds=N sandbox=NAME",
    "gate": "gate.alpha=0.05 objective=joint_success|reference_acceptance",
    "convert": "sandbox.image=NAME",
    "dashboard": "mlflow.tracking_uri=URI",
    "mirror": "mlflow.tracking_uri=URI",
    "doctor": f"+experiment=opus|small|local {_AGENT_SETTINGS}",
}


class Command(TyperCommand):
    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        if settings := MAIN_SETTINGS.get(name):
            self.epilog = "\n  ".join(["\b\nMain settings:", *settings.split()]) + f"\n\n{self.epilog}"

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Keep overrides away from the positional parameters. An existing path or an option's value is no override."""
        if all(param.name != "overrides" for param in self.params):
            return super().parse_args(ctx, args)
        value_options = {param.opts[0] for param in self.params if isinstance(param, TyperOption) and not param.is_flag}
        overrides: list[str] = []
        arguments: list[str] = []
        for previous, argument in pairwise(["", *args]):
            is_override = OVERRIDE_PREFIX.match(argument) and previous not in value_options
            (overrides if is_override and not os.path.lexists(argument) else arguments).append(argument)
        remaining = super().parse_args(ctx, arguments)
        ctx.params["overrides"] = [*(ctx.params["overrides"] or ()), *overrides]
        return remaining

    def invoke(self, ctx: Any) -> None:
        terminal = ctx.params["terminal"]
        try:
            if output_path := ctx.params.get("output_directory") or ctx.params.get("output_file"):
                from rsi.records.run_directory import check_output_path

                check_output_path(output_path)
            with terminal:
                super().invoke(ctx)
        except (InputError, EnvironmentSetupError) as error:
            terminal.print_error(str(error))
        except (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
            terminal.print_error(_format_path_error(error))
        except BudgetExceededError as error:
            terminal.print_stop(str(error), required_override="budget.usd=MORE")
        except (Stopped, KeyboardInterrupt, OSError) as error:
            terminal.print_stop(str(error) or "interrupted")
        raise typer.Exit(terminal.exit_status)


def _format_path_error(error: OSError) -> str:
    if not error.filename:
        return str(error)
    is_file = isinstance(error, FileExistsError | NotADirectoryError) and not Path(error.filename).is_dir()
    return f"{error.filename}: {'expected a directory, but found a file' if is_file else error.strerror}"
