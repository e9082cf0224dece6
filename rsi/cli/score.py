from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Option

from rsi.cli.formatting import format_percent, format_reasons, format_table, truncate_to_line
from rsi.cli.parameters import JsonTerminal, Overrides, TaskSource
from rsi.core.errors import InputError
from rsi.runs.overrides import compose
from rsi.runs.run_inputs import read_tasks
from rsi.runs.settings import ScoreSettings
from rsi.sandbox.factory import open_sandbox
from rsi.scoring.metrics import Interval, Rates
from rsi.scoring.report import ScoreReport, score_suites

MAX_LISTED_FAILURES = 5
SuiteDirectory = Annotated[Path, Option(metavar="DIR", help="Contains <task>/agent-tests/.")]
CoverageFlag = Annotated[bool, Option("--coverage", help="Also measure Change Coverage and Entry Coverage.")]


def run_command(
    source: TaskSource,
    suites: SuiteDirectory,
    overrides: Overrides,
    terminal: JsonTerminal,
    coverage: CoverageFlag = False,
) -> None:
    settings = compose(ScoreSettings, overrides)
    with closing(open_sandbox(settings.sandbox)) as sandbox:
        tasks, unsupported = read_tasks(source, sandbox, terminal)
        tasks = [task.with_suite_seconds(settings.tasks.suite_seconds) for task in tasks]
        timeout = max((task.view.timeout for task in tasks), default=0)
        terminal.phase(f"Scoring (up to {timeout:g} s for each program, which tasks.suite_seconds sets)")
        report = score_suites(sandbox, tasks, suites, coverage=coverage, progress=terminal.progress)
    report = report.model_copy(update={"broken": unsupported | report.broken})
    if not report.tasks:
        example = next((f" ({name}: {truncate_to_line(reason, 300)})" for name, reason in report.broken.items()), "")
        raise InputError(f"{source}: no task could be run{example}; `rsi check` gives the cause for each")
    text = _format_report(report, coverage)
    if cause := _explain_no_pass(report):
        text += f"\n{cause}"
    terminal.print_result(report, text, exit_status=1 if cause else 0)


def _explain_no_pass(report: ScoreReport) -> str | None:
    """Return the reason why no suite passed on any program, or None if one did."""
    for outcome in (scored.outcome for scored in report.per_task.values()):
        if "pass" in (outcome.initial, outcome.reference, *outcome.valid, *outcome.invalid, *outcome.mutants):
            return None
    if len(report.missing) == report.tasks:
        return "No task has a suite to run."
    return "No suite passed on any program: the suites or their environment are broken. The causes are listed above."


def _format_report(report: ScoreReport, coverage: bool) -> str:
    rows = {
        "Joint Success": _format_rate(report.joint_success, report.joint_success_interval),
        "Reference Acceptance": _format_rate(report.reference_acceptance, report.reference_acceptance_interval),
        "Valid Acceptance": format_percent(report.valid_acceptance),
        "Invalid Rejection": format_percent(report.invalid_rejection),
        "Harmonic mean": format_percent(report.harmonic_mean),
        "Errors": f"{report.errors} verdicts",
        "Failures": ", ".join(f"{count} {failure.replace('_', ' ')}" for failure, count in report.failures.items()),
    }
    if coverage:
        rows["Change Coverage"] = format_percent(report.change_coverage)
        rows["Entry Coverage"] = format_percent(report.entry_coverage)
    lines = [f"{report.tasks} tasks, of which {len(report.missing)} have no suite and have failed", format_table(rows)]
    for name, groups in (("source", report.by_source), ("language", report.by_language)):
        if len(groups) > 1:
            lines += [f"By {name}", format_table({group: _format_rates(rates) for group, rates in groups.items()})]
    causes = _collect_failure_causes(report)
    listed = dict(islice(causes.items(), MAX_LISTED_FAILURES))
    lines += format_reasons(listed, f"Failing tasks ({len(listed)} of {len(causes)}; --json has all the evidence):")
    reasons = Counter(scored.outcome.disqualified for scored in report.per_task.values())
    if reasons["flaky"] or reasons["reads_source"]:
        lines.append(f"Disqualified suites: {reasons['flaky']} flaky, {reasons['reads_source']} read source text")
    hanging = {task: ", ".join(scored.hanging) for task, scored in report.per_task.items() if scored.hanging}
    lines += format_reasons(hanging, "Invalid programs excluded because they hang under the verifier:")
    lines += format_reasons(report.broken, "Tasks excluded because they cannot be run:")
    return "\n".join(lines)


def _collect_failure_causes(report: ScoreReport) -> dict[str, str]:
    outcomes = {task: scored.outcome for task, scored in report.per_task.items()}
    return {
        task: f"{outcome.failure.replace('_', ' ')}. {outcome.failure_summary}"
        for task, outcome in outcomes.items()
        if outcome.failure
    }


def _format_rate(rate: float | None, interval: Interval | None) -> str:
    return format_percent(rate) + (f" (95% interval {interval[0]:.1%} to {interval[1]:.1%})" if interval else "")


def _format_rates(rates: Rates) -> str:
    joint, reference = format_percent(rates.joint_success), format_percent(rates.reference_acceptance)
    return f"{rates.tasks} tasks, Joint Success {joint}, Reference Acceptance {reference}"
