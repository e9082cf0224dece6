import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from data_splits.manifest import SplitManifest
from rsi.cli.formatting import format_decision_rows, format_table, format_title, quote_argument
from rsi.cli.gate import CheckFlag
from rsi.cli.parameters import JsonTerminal, Overrides
from rsi.cli.saved_overrides import compose_with_saved_overrides, save_persistent_overrides
from rsi.core.errors import InputError
from rsi.records.run_directory import generate_run_dir
from rsi.runs.comparison.launcher import ComparisonRequest, ComparisonResult, run_comparison
from rsi.runs.comparison.phases import compute_worse_p_value
from rsi.runs.overrides import parse_overrides
from rsi.runs.split_assignment import SPLITS_FILE

StrategySource = Annotated[
    str | None, Argument(help="A Markdown, strategy or frozen file, or a preset. Optional when run_dir resumes.")
]
FailIfWorseFlag = Annotated[
    bool,
    Option(
        "--fail-if-worse",
        help="Exit with status 1 if the challenger is significantly worse or weaker. Never releases or spends tasks.",
    ),
]
ReuseDirectory = Annotated[
    Path | None, Option("--reuse", metavar="RUN", help="An earlier run of --fail-if-worse, whose baseline is reused.")
]


def run_command(
    terminal: JsonTerminal,
    baseline: StrategySource = None,
    challenger: StrategySource = None,
    *,
    overrides: Overrides,
    check: CheckFlag = False,
    fail_if_worse: FailIfWorseFlag = False,
    reuse: ReuseDirectory = None,
) -> None:
    if check and fail_if_worse:
        raise InputError("--check requires a release, and --fail-if-worse never releases; pass only one")
    if reuse and not fail_if_worse:
        raise InputError("--reuse needs --fail-if-worse: a comparison that can release runs both strategies afresh")
    if "initial" in parse_overrides(overrides):
        raise InputError("'initial' is not a setting of this command; pass the baseline as the first argument")
    if baseline and not challenger:
        raise InputError("CHALLENGER is missing: pass two strategies, or only run_dir= to resume a comparison")
    settings, run_overrides = compose_with_saved_overrides([*overrides, *([f"initial={baseline}"] if baseline else [])])
    name = settings.name if "name" in settings.model_fields_set else "compare"
    run_dir = settings.run_dir or generate_run_dir(name)
    settings = settings.model_copy(update={"name": name, "run_dir": run_dir})
    terminal.has_notional_prices = settings.model.kind == "simulated"

    def on_started(cap: float | None) -> None:
        save_persistent_overrides(run_dir, run_overrides)
        flags = ["--check"] * check + ["--fail-if-worse"] * fail_if_worse
        terminal.resume_command = shlex.join(
            ["rsi", "compare", *filter(None, (baseline, challenger)), *flags, f"run_dir={run_dir}"]
        )
        terminal.note(f"The run is in {run_dir}")

    result = run_comparison(settings, ComparisonRequest(challenger, fail_if_worse, reuse), terminal, on_started)
    summary, decision = result.summary, result.decision
    fields = {
        "objective": summary.objective,
        "left_out": sum(SplitManifest.load(run_dir / SPLITS_FILE).left_out.values()),
        "groups": decision.pairs,
        "spend": summary.spend,
        "worse": result.is_worse,
        "model_kind": summary.model_kind,
        "run_dir": run_dir,
    }
    has_failed = (check and not decision.released) or result.has_failed_regression_check
    terminal.print_result(decision.model_dump(mode="json") | fields, _format_result(result), int(has_failed))


def _format_result(result: ComparisonResult) -> str:
    summary, decision, run_dir = result.summary, result.decision, quote_argument(result.summary.run_dir)
    rows = {
        "Objective": format_title(summary.objective),
        "Baseline": f"{summary.initial[:12]}: {decision.both + decision.losses} of {decision.pairs}",
        "Challenger": f"{summary.winner[:12]}: {decision.both + decision.wins} of {decision.pairs}",
        **format_decision_rows(decision),
        "Cost": f"${summary.spend:,.2f}" + (" at the simulated model's notional prices" if summary.simulated else ""),
    }
    if result.comparison.mode == "regression" and decision.p_value is not None:
        rows["Exact test"] = (
            f"p = {compute_worse_p_value(decision):#.4g} for a loss, one-sided, against {decision.alpha:g}"
        )
    lines = ["", _format_headline(result), format_table(rows), *summary.notes]
    if summary.model_kind != "live":
        lines.append(f"The model was {summary.model_kind.upper()}: this says nothing of how a live model would do.")
    steps = {f"rsi export {run_dir} --out release": "the challenger, with its evidence"} if decision.released else {}
    return "\n".join([*lines, "Next:", format_table(steps | {f"rsi report {run_dir}": "one page of evidence"})])


def _format_headline(result: ComparisonResult) -> str:
    decision = result.decision
    if result.comparison.mode == "regression":
        verdict = "Failed" if result.has_failed_regression_check else "Passed"
    else:
        verdict = "Released" if decision.released else "Not released"
    return f"{verdict}: {'' if decision.p_value is None else 'the challenger '}{decision.reason}."
