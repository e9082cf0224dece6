"""Text formatting for command output."""

import shlex
from collections.abc import Mapping

from rsi.search.decision import Decision

MAX_LISTED_ITEMS = 20


def truncate_to_line(text: str, width: int = 110) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 1] + "…"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_percent(rate: float | None) -> str:
    return "undefined" if rate is None else f"{rate:.1%}"


def format_work_counts(challengers: int, rollouts: int) -> str:
    return f"{challengers:,} challenger{'' if challengers == 1 else 's'} and {rollouts:,} rollouts"


def format_title(name: str) -> str:
    return name.replace("_", " ").title()


def quote_argument(argument: object) -> str:
    return shlex.quote(str(argument))


def format_table(rows: Mapping[str, object]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(f"  {label:<{width}}  {value}" for label, value in rows.items())


def format_reasons(reasons: Mapping[str, object], *heading: str) -> list[str]:
    """Return `heading` and a line for each of the first `reasons`, or no lines if `reasons` is empty."""
    lines = [f"  {name}: {truncate_to_line(str(reason), 200)}" for name, reason in reasons.items()]
    if len(lines) > MAX_LISTED_ITEMS:
        lines[MAX_LISTED_ITEMS:] = [f"  and {len(lines) - MAX_LISTED_ITEMS} more, which --json lists"]
    return [*heading, *lines] if lines else []


def format_decision_rows(decision: Decision) -> dict[str, str]:
    counts = f"{decision.wins} wins, {decision.losses} losses, {decision.both} both, {decision.neither} neither"
    rows = {"Pairs": f"{decision.pairs}: {counts}"}
    if decision.p_value is not None:
        rows["Exact test"] = f"p = {decision.p_value:#.4g}, one-sided, against {decision.alpha:g}"
    if decision.gain is not None and decision.interval:
        low, high = decision.interval
        rows["Gain"] = f"{decision.gain * 100:+.1f} points (95% interval {low * 100:+.1f} to {high * 100:+.1f})"
    return rows
