"""The release report: one self-contained HTML page."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from rsi.core.errors import InputError
from rsi.core.files import write_text_atomically
from rsi.records.reader import LedgerReader
from rsi.records.run_directory import check_output_path
from rsi.records.run_state import STATUS_DESCRIPTIONS, RunState
from rsi.records.schema import ChallengerRow, DevelopmentScoreRow, RolloutRow, TaskRow
from rsi.reporting.chart import ChartAxis, LineChart
from rsi.scoring.metrics import ScoreSummary, summarise


def write_report(run_dir: Path, output_path: Path | None = None) -> Path:
    """Write the run's current state to `output_path`, by default report.html in `run_dir`, and return the path."""
    if output_path:
        check_output_path(Path(output_path))
    with LedgerReader(run_dir) as ledger:
        page = _load_template().render(_build_template_variables(RunState(ledger)))
    output_path = Path(output_path or Path(run_dir, "report.html"))
    try:
        write_text_atomically(output_path, page)
    except OSError as error:
        raise InputError(f"{output_path}: cannot be written ({error.strerror})") from error
    return output_path


def _build_template_variables(state: RunState) -> dict[str, Any]:
    ledger, decision = state.ledger, state.decision
    # Counts from a gate that is still running would be a second look at the validation tasks.
    pairs = state.gate_pairs if decision else []
    arms = {
        "initial": summarise((p.task.source, p.task.language, p.initial.outcome) for p in pairs if p.initial.outcome),
        "winner": summarise((p.task.source, p.task.language, p.winner.outcome) for p in pairs if p.winner.outcome),
    }
    tracking = [row for row in ledger.scan(DevelopmentScoreRow) if row.tasks]
    scores = [(row.spend, 100 * row.successes / row.tasks) for row in tracking]
    interval = [100 * bound for bound in decision.interval] if decision and decision.interval else None
    return {
        "state": state,
        "metadata": state.metadata,
        "decision": decision,
        "started": datetime.fromtimestamp(ledger.get_origin()[1], UTC),
        "spend": ledger.get_total_charges(),
        "rollout_count": ledger.count(RolloutRow),
        "role_sizes": Counter(row.role for row in ledger.scan(TaskRow)),
        "fates": STATUS_DESCRIPTIONS,
        "interval_axis": ChartAxis.from_values([0, *interval], 30, 830, 1) if interval else None,
        "lineage": _trace_lineage(state.challengers, state.winner or (tracking[-1].strategy if tracking else None)),
        "tracking": tracking,
        "progress": LineChart.from_lines({"winner": scores}, 860, 0.01) if scores else None,
        "pairs": pairs,
        "regressions": [pair for pair in pairs if pair.result == "loss"],
        **arms,
        "growth": _build_growth_charts(arms),
    }


def _trace_lineage(challengers: list[ChallengerRow], strategy: str | None) -> list[ChallengerRow]:
    """Return the edits that led to the digest `strategy`, oldest first."""
    lineage = []
    for row in reversed(challengers):
        if row.fate == "kept" and row.strategy == strategy:
            lineage.append(row)
            strategy = row.parent
    return lineage[::-1]


def _build_growth_charts(arms: dict[str, ScoreSummary]) -> dict[str, LineChart]:
    charts = {}
    for side in ("valid", "invalid", "alternating"):
        curves = {arm: getattr(summary.growth, side) for arm, summary in arms.items()}
        if all(len(curve) > 1 for curve in curves.values()):
            lines = {arm: [(float(x), 100 * y) for x, y in enumerate(curve)] for arm, curve in curves.items()}
            charts[side] = LineChart.from_lines(lines, 280, 1)
    return charts


def _load_template() -> Template:
    environment = Environment(loader=PackageLoader("rsi.reporting"), autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters |= {
        "percent": lambda rate: "n/a" if rate is None else f"{rate:.1%}",
        "points": lambda gain: f"{100 * gain:+.1f}",
        "usd": lambda dollars: f"${dollars:,.2f}",
        "words": lambda name: name.replace("_", " "),
    }
    return environment.get_template("report.html")
