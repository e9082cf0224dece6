"""Parameter types that several subcommands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rsi.cli.terminal import Terminal

TASKS_HELP = "A Harbor or TestPrism directory, a JSON or JSON Lines file, `demo` or `full`."
_USAGE = "Settings; the main ones are listed below."
_JSON_HELP = "Print one JSON object, and all other output on standard error."

TaskSource = Annotated[str, Argument(metavar="TASKS", help=TASKS_HELP)]
RunDirectory = Annotated[Path, Argument(metavar="RUN", help="A run's directory.")]
OutputDirectory = Annotated[Path, Option("--out", metavar="DIR", help="The output directory.")]
Overrides = Annotated[list[str], Argument(metavar="NAME=VALUE", help=_USAGE, default_factory=list, show_default=False)]
if TYPE_CHECKING:
    JsonTerminal = Terminal
else:  # typer parses a flag, and passes the callback's result to the command
    JsonTerminal = Annotated[
        bool,
        Option(
            "--json", help=_JSON_HELP, default_factory=bool, show_default=False, callback=lambda flag: Terminal(flag)
        ),
    ]
