import io
import logging
import sys
from contextlib import redirect_stderr

from rsi.api import Proposal, Strategy
from rsi.cli.terminal import Terminal
from rsi.search.protocols import ProposalEvent, ScreeningEvent, TrackingEvent


class FakeTty(io.StringIO):
    def isatty(self):
        return True


def test_terminal_shows_search_state_and_escapes_model_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with redirect_stderr(FakeTty()), Terminal(as_json=False) as terminal:
        terminal.phase("Searching")
        terminal.event(TrackingEvent(Strategy(), 3, 8, 1.0))
        terminal.event(ProposalEvent(2, Strategy(), Proposal(None, "role0", "[red]mind\x1b[2J the gap")))
        terminal.event(ScreeningEvent(2, 4, 1))
        terminal.spend(17, 1.5, 200)
        terminal._live.refresh()
        output = sys.stderr.getvalue()
    for text in ("Searching", "passed 3 of the 8", "#2 [red]mind", "4 wins, 1 losses", "$1.50 of $200, 17 rollouts"):
        assert text in output
    assert "\x1b[2J" not in output


def test_terminal_shows_logged_warnings_on_standard_error_while_it_is_open(capsys):
    logger = logging.getLogger("rsi.models.live_model")
    with Terminal(as_json=True):
        logger.info("hidden")
        logger.warning("waiting %d s\x1b", 3000)
    logger.warning("hidden")
    assert capsys.readouterr() == ("", "rsi: warning: waiting 3000 s\ufffd\n")
