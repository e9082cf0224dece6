from rsi.cli.formatting import (
    format_decision_rows,
    format_reasons,
    format_table,
    format_title,
    format_work_counts,
    quote_argument,
    truncate_to_line,
)
from rsi.cli.parameters import JsonTerminal, Overrides
from rsi.cli.plan import format_plan
from rsi.cli.saved_overrides import compose_with_saved_overrides, save_persistent_overrides
from rsi.records.run_directory import generate_run_dir
from rsi.records.summary import FROZEN_FILE, RunSummary
from rsi.runs.plan import Plan
from rsi.runs.power_check import LOW_POWER_OVERRIDE, LowPowerError
from rsi.runs.runner import run_search
from rsi.search.challenger_scheduler import NoValidEditError


def run_command(overrides: Overrides, terminal: JsonTerminal) -> None:
    settings, run_overrides = compose_with_saved_overrides(overrides)
    run_dir = settings.run_dir or generate_run_dir(settings.name)
    settings = settings.model_copy(update={"run_dir": run_dir})
    terminal.has_notional_prices = settings.model.kind == "simulated"

    def approve_plan(plan: Plan) -> bool:
        terminal.note(format_plan(plan))
        terminal.expected_rollouts = plan.rollouts
        return settings.is_paid and not settings.budget.usd and terminal.confirm(f"Spend up to ${plan.cap:,g}?")

    def on_started(cap: float | None) -> None:
        save_persistent_overrides(run_dir, run_overrides | ({"budget.usd": str(cap)} if cap else {}))
        terminal.resume_command = f"rsi search {quote_argument(f'run_dir={run_dir}')}"
        terminal.note(f"The run is in {run_dir}")

    try:
        summary = run_search(settings, terminal, approve=approve_plan, started=on_started)
    except NoValidEditError:
        terminal.resume_command = "start a new run, with a model that can call tools; this one would repeat its replies"
        raise
    except LowPowerError:
        terminal.resume_command = f"{terminal.resume_command} {LOW_POWER_OVERRIDE}"
        raise
    terminal.print_result(summary, format_summary(summary))


def format_summary(summary: RunSummary) -> str:
    run_dir, gate = quote_argument(summary.run_dir), summary.gate
    cost = f"${summary.spend:,.2f}" + (" at the simulated model's notional prices" if summary.simulated else "")
    rows = {
        "Objective": format_title(summary.objective),
        **(format_decision_rows(gate) if gate else {}),
        "Search": f"{format_work_counts(summary.challengers, summary.rollouts)} ({summary.stopped_because})",
        "Cost": cost,
        "Frozen file": str(summary.run_dir / FROZEN_FILE),
    }
    lines = ["", _format_headline(summary), format_table(rows)]
    if summary.changes:
        lines += ["The winner's changes:", *(f"  - {truncate_to_line(change, 150)}" for change in summary.changes)]
    lines += format_reasons(summary.dropped, "Dropped:")
    if summary.model_kind != "live":
        lines.append(f"The model was {summary.model_kind.upper()}: this says nothing of how a live model would do.")
    resume = f"rsi search {quote_argument(f'run_dir={summary.run_dir}')}"
    if gate is None:
        lines.append(f"To search further, add a higher budget.usd= or search.challengers= to `{resume}`.")
    steps = {f"rsi report {run_dir}": "one page of evidence", "rsi dashboard": "the run in MLflow"}
    if summary.released:
        steps = {f"rsi export {run_dir} --out release": "the strategy, ready for benchmark runs"} | steps
    elif gate and gate.stopped_early:
        steps[f"{resume} gate.complete=true"] = "finish it, for an interval"
    return "\n".join([*lines, "Next:", format_table(steps)])


def _format_headline(summary: RunSummary) -> str:
    if summary.gate is None:
        return "Not released: nothing beat the initial strategy, so there was no gate and no task was spent."
    if summary.released:
        return f"Released: strategy {summary.winner[:12]} {summary.gate.reason}."
    subject = "" if summary.gate.p_value is None else "the winner "
    return f"Not released, so the initial strategy stays: {subject}{summary.gate.reason}."
