"""The files that `rsi mine` and `rsi synth --repo` withheld, as lines for the terminal."""

from collections.abc import Mapping

from rsi.cli.formatting import format_reasons
from rsi.environments.secret_scan import UNTRACKED


def format_withheld_files(reasons: Mapping[str, str]) -> list[str]:
    """Return two lists of files, so that many untracked files do not displace one that contains a secret."""
    untracked = {path: reason for path, reason in reasons.items() if reason == UNTRACKED}
    secrets = {path: reason for path, reason in reasons.items() if path not in untracked}
    lines = format_reasons(secrets, "Withheld as secrets:")
    return lines + format_reasons(untracked, "Withheld; `git add` a file to include it:")
