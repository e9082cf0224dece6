from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from rsi.cli.formatting import format_decision_rows, format_table, format_title
from rsi.cli.parameters import JsonTerminal, Overrides
from rsi.core.frozen_model import FrozenModel
from rsi.runs.result_files import PairedResults, read_paired_results
from rsi.scoring.outcome import Objective
from rsi.search.decision import Decision
from rsi.search.gate import GateSettings, decide

ResultFile = Annotated[
    str, Argument(help="A harness's results, CSV or JSON Lines with task_id and success, or `rsi score --json` output.")
]
CheckFlag = Annotated[bool, Option("--check", help="Exit with status 1 unless the challenger would be released.")]


class GateCommandSettings(FrozenModel):
    gate: GateSettings = GateSettings()
    objective: Literal["auto", Objective] = "auto"
    score: str | None = None  # the reward or scorer, where a harness reports several


def run_command(
    baseline: ResultFile, challenger: ResultFile, overrides: Overrides, terminal: JsonTerminal, check: CheckFlag = False
) -> None:
    """Compare two result files with the exact test, and print the release decision."""
    settings = _compose_settings(overrides)
    paired = read_paired_results(Path(baseline), Path(challenger), settings.objective, settings.score)
    decision = decide(paired.pairs, settings.gate.alpha, paired.groups).model_copy(update={"dropped": paired.dropped})
    fields = {"objective": paired.column, "left_out": paired.excluded_count, "groups": len(set(paired.groups))}
    text = _format_decision(decision, paired, baseline, challenger)
    terminal.print_result(decision.model_dump(mode="json") | fields, text, 1 if check and not decision.released else 0)


def _format_decision(decision: Decision, paired: PairedResults, baseline: str, challenger: str) -> str:
    excluded = f", without {paired.excluded_count} tasks with no panel" if paired.excluded_count else ""
    rows = {
        "Measure": format_title(paired.column) + excluded,
        "Baseline": f"{baseline}: {decision.both + decision.losses} of {decision.pairs}",
        "Challenger": f"{challenger}: {decision.both + decision.wins} of {decision.pairs}",
        **format_decision_rows(decision),
    }
    verdict = "is better, and would be released" if decision.released else "is not shown to be better"
    lines = [f"{challenger} {verdict}: it {decision.reason}.", format_table(rows)]
    if paired.absent_count:
        lines.append(f"{paired.absent_count} tasks are in only one report, and count as failed in the other.")
    if decision.released and decision.interval and decision.interval[0] <= 0:
        lines.append("The test is one-sided and the interval two-sided, so its lower bound can be negative.")
    if decision.weaker_p_value is None and any(score.caught is not None for pair in paired.pairs for score in pair):
        lines.append("No task has `caught` and an accepted reference in both files, so weaker tests were not checked.")
    return "\n".join(lines)


def _compose_settings(overrides: list[str]) -> GateCommandSettings:
    if not overrides:
        return GateCommandSettings()  # Hydra would double the time that this command takes
    from rsi.runs.overrides import compose

    return compose(GateCommandSettings, overrides)
