"""Command output: a live view on a terminal, plain lines elsewhere. Markup and control characters have no effect."""

import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Self, TextIO

from pydantic import BaseModel

from rsi.cli.formatting import format_duration, truncate_to_line
from rsi.runs.progress import SearchEvent, Watcher
from rsi.search.protocols import Attempt, ProposalEvent, ScreeningEvent, TrackingEvent

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

PROGRESS_INTERVAL_SECONDS = 15  # between two lines of progress, where there is no terminal
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub("\ufffd", text)


def _print_line(text: str, stream: TextIO) -> None:
    """Print `text`. A closed pipe, as after `head`, neither stops the command nor changes its exit status."""
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _NoteHandler(logging.Handler):
    """Passes each record of level WARNING or above to `note`."""

    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._note = note

    def emit(self, record: logging.LogRecord) -> None:
        self._note(f"rsi: {record.levelname.lower()}: {record.getMessage()}")


class Terminal(Watcher):
    """Results go to standard output, and everything else to standard error."""

    def __init__(self, as_json: bool) -> None:
        self.resume_command: str | None = None  # resumes after a stop
        self.has_notional_prices = False  # whether dollars are the simulated model's
        self.expected_rollouts: int | None = None
        self.exit_status = 0
        self.as_json = as_json
        self._rows: dict[str, str] = {}
        self._live: Live | None = None
        self._last_output_time = time.monotonic()
        self._first_rollout: tuple[float, int] | None = None  # its end time and rollout count
        self._log_handler = _NoteHandler(self.note)

    def __enter__(self) -> Self:
        logging.getLogger("rsi").addHandler(self._log_handler)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("rsi").removeHandler(self._log_handler)
        self._stop_live_view()

    def print_result(self, value: BaseModel | dict[str, object], text: str, exit_status: int = 0) -> None:
        """Print `text`, and `value` with --json. `exit_status` is 1 if the requested result is missing."""
        self.exit_status = exit_status
        self._stop_live_view()
        _print_line(escape_control_characters(text), sys.stderr if self.as_json else sys.stdout)
        if self.as_json:
            fields = value.model_dump(mode="json") if isinstance(value, BaseModel) else value
            _print_line(json.dumps(fields, default=str), sys.stdout)

    def print_error(self, message: str) -> None:
        self.exit_status = 2
        self.note(f"rsi: error: {message}")

    def print_stop(self, reason: str, required_override: str = "") -> None:
        """Print `reason` and the command that resumes, which needs `required_override`."""
        self.exit_status = 3
        self.note(f"rsi: stopped: {reason}")
        if self.resume_command:
            self.note(f"Nothing is lost. To go on:\n  {self.resume_command} {required_override}".rstrip())
        else:
            self.note(f"Run it again{required_override and f' with {required_override}'} to go on.")

    def confirm(self, question: str) -> bool:
        self._stop_live_view()
        if not (sys.stdin and sys.stdin.isatty()):
            return False
        print(f"{escape_control_characters(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def note(self, text: str) -> None:
        self._last_output_time = time.monotonic()
        if live := self._live:  # read once: worker threads log while the main thread may stop the view
            live.console.out(escape_control_characters(text), highlight=False)
        else:
            _print_line(escape_control_characters(text), sys.stderr)

    def phase(self, name: str) -> None:
        self._rows = {"Phase": name} | {key: row for key, row in self._rows.items() if key in ("Incumbent", "Spend")}
        if sys.stderr.isatty():
            self._start_live_view()
        else:
            self.note(name)

    def progress(self, done: int, total: int) -> None:
        self._update_progress("Done", f"{done:,} of {total:,}")

    def spend(self, rollouts: int, usd: float, cap: float | None) -> None:
        text = f"${usd:,.2f}" + (f" of ${cap:,g}" if cap else "") + (" (simulated)" if self.has_notional_prices else "")
        self._update_progress("Spend", f"{text}, {rollouts:,} rollouts{self._format_time_left(rollouts)}")

    def event(self, event: SearchEvent) -> None:
        match event:
            case ProposalEvent():
                self._set_rows(
                    Edit=truncate_to_line(f"#{event.number} {event.proposal.summary}"), Screen="0 wins, 0 losses"
                )
            case ScreeningEvent():
                self._set_rows(Screen=f"{event.wins} wins, {event.losses} losses")
            case TrackingEvent():
                passed = f"passed {event.successes} of the {event.tasks} development tasks that it ran"
                self._set_rows(Incumbent=f"{event.strategy.digest[:12]}, {passed}")
            case Attempt():
                summary = truncate_to_line(event.proposal.summary or event.proposal.reason, 80)
                tracked = "" if event.development is None else f", development {event.development:+d}"
                self.note(
                    f"  #{event.number:<3}{event.fate:<9}screen +{event.wins} -{event.losses}{tracked}: {summary}"
                )

    def _format_time_left(self, rollouts: int) -> str:
        start_time, start_count = self._first_rollout = self._first_rollout or (time.monotonic(), rollouts)
        if not self.expected_rollouts or not start_count + 8 < rollouts < self.expected_rollouts:
            return ""
        seconds_per_rollout = (time.monotonic() - start_time) / (rollouts - start_count)
        return f", about {format_duration(seconds_per_rollout * (self.expected_rollouts - rollouts))} left"

    def _set_rows(self, **rows: str) -> None:
        self._rows = self._rows | rows  # a new dict, since the live view reads it from its own thread

    def _update_progress(self, label: str, text: str) -> None:
        self._set_rows(**{label: text})
        if not self._live and time.monotonic() - self._last_output_time > PROGRESS_INTERVAL_SECONDS:
            self.note(f"  {text}")

    def _start_live_view(self) -> None:
        from rich.console import Console
        from rich.live import Live

        if not self._live:
            options = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
            self._live = Live(console=Console(stderr=True), get_renderable=self._render_table, **options)  # type: ignore[arg-type]
            self._live.start()

    def _stop_live_view(self) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()

    def _render_table(self) -> Table:
        from rich.table import Table
        from rich.text import Text

        table, rows = Table.grid(padding=(0, 2)), self._rows
        for label in ("Phase", "Done", "Incumbent", "Edit", "Screen", "Spend"):
            if label in rows:
                table.add_row(Text(label, style="bold cyan"), Text(escape_control_characters(rows[label])))
        return table
