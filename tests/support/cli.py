"""Runs the command line in this process or in a subprocess."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import typer

from rsi.cli import main


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def run_rsi(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main.run_cli([str(argument) for argument in arguments])
    return CommandResult(status, out.getvalue(), err.getvalue())


def parse_command(name, *arguments):
    """Return the parsed parameters of the subcommand `name`, without running it."""
    command = typer.main.get_command(main.create_app([name])).commands[name]
    return command.make_context(name, list(arguments)).params


def start_rsi(*arguments, env=None, **options):
    command = [sys.executable, "-m", "rsi", *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(command, env=os.environ | (env or {}), text=True, start_new_session=True, **streams)


def wait_for_rsi(process, timeout=300):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return CommandResult(process.returncode, out, err)
